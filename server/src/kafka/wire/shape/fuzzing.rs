//! The fuzzer's target. What passes the walk must be safe to decode, and must end where the walk did.

use bytes::Buf;
use stave_engine::fuzzing::Target;

use super::Walk;
use super::sample::Sample;
use crate::kafka::apis::APIS;

/// A request of any served API: a byte each for its key and version, and then all from its client id on.
pub const REQUESTS: Target = Target { name: "requests", run, seeds };

fn run(input: &[u8]) -> bool {
    let Some((&[key, version], rest)) = input.split_first_chunk() else { return false };
    let (key, version) = (i16::from(key), i16::from(version));
    let served = APIS.iter().find(|api| api.key == key && api.versions.contains(&version));
    let Some(api) = served else { return false };
    let mut walk = Walk::new(rest, version, api.is_flexible(version));
    let Ok(()) = walk.header_end() else { return false };
    let sent = walk.rest();
    let Ok(()) = walk.structure(api.shape) else { return false };
    let left = walk.rest().len();
    let mut body = walk.into_rewrites().apply(sent);
    let mut again = Walk::new(&body, version, api.is_flexible(version));
    assert!(again.structure(api.shape).is_ok() && again.into_rewrites().is_empty());
    let is_taken = (api.recode)(&mut body, version).is_some();
    assert!(!is_taken || body.remaining() == left);
    is_taken
}

fn seeds() -> Vec<Vec<u8>> {
    let (mut seeds, mut random) = (Vec::new(), fastrand::Rng::with_seed(1));
    for api in APIS {
        for version in api.versions.clone() {
            let header: &[u8] = if api.is_flexible(version) { b"\0\x02id\0" } else { b"\0\x02id" };
            let body = Sample::of(api, version, &mut random);
            seeds.push([&[api.key as u8, version as u8], header, &body].concat());
        }
    }
    seeds
}

#[test]
fn the_target_takes_its_seeds_and_survives_damage() {
    REQUESTS.rehearse(20);
}
