#![no_main]

stave_fuzz::fuzz!(stave_engine::fuzzing::SEGMENTS);
