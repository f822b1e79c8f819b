#![no_main]

stave_fuzz::fuzz!(stave_engine::fuzzing::PEER_FRAMES);
