#![no_main]

stave_fuzz::fuzz!(stave_server::SUBSCRIPTIONS);
