//! Holds every served API's shape to the decoder that it guards.

use bytes::Bytes;
use fastrand::Rng;

use super::sample::Sample;
use super::*;
use crate::kafka::apis::APIS;
use crate::kafka::call::Api;

fn served() -> impl Iterator<Item = (&'static Api, i16)> {
    APIS.iter().flat_map(|api| api.versions.clone().map(move |version| (api, version)))
}

/// How many bytes the walk leaves over.
fn walk(api: &Api, version: i16, bytes: &[u8]) -> Result<usize, Malformed> {
    let mut walk = Walk::new(bytes, version, api.is_flexible(version));
    walk.structure(api.shape).map(|()| walk.rest().len())
}

fn walk_metadata(version: i16, bytes: &[u8]) -> Result<usize, Malformed> {
    walk(APIS.iter().find(|api| api.key == 3).unwrap(), version, bytes)
}

#[test]
fn every_shape_describes_what_the_codec_reads_and_writes() {
    let mut random = Rng::with_seed(1);
    for (api, version) in served() {
        for _ in 0..100 {
            let sample = Sample::of(api, version, &mut random);
            let recoded = (api.recode)(&mut Bytes::from(sample.clone()), version);
            assert_eq!(recoded.as_ref(), Some(&sample), "API {} v{version}", api.key);
            assert_eq!(walk(api, version, &sample), Ok(0), "API {} v{version}", api.key);
        }
    }
}

#[test]
fn a_request_that_is_cut_anywhere_is_refused() {
    let mut random = Rng::with_seed(2);
    for (api, version) in served() {
        let sample = Sample::of(api, version, &mut random);
        for cut in 0..sample.len() {
            assert_eq!(walk(api, version, &sample[..cut]), Err(Malformed::CutShort));
        }
    }
}

/// A count that slipped past the walk would abort this test inside the decoder.
#[test]
fn the_decoder_stays_in_step_on_whatever_damage_passes_the_walk() {
    let mut random = Rng::with_seed(3);
    let (mut decoded, mut refused) = (0, 0);
    for (api, version) in served() {
        for turn in 0..1000 {
            let mut bytes = Sample::of(api, version, &mut random);
            bytes.extend([0; 8]);
            let changes = if turn % 10 == 0 { 2 * bytes.len() } else { random.usize(1..4) };
            for _ in 0..changes {
                let values = [0, 1, 2, 0x7f, 0x80, 0xff, random.u8(..)];
                let at = random.usize(..bytes.len());
                bytes[at] = random.choice(values).unwrap();
            }
            let Ok(left) = walk(api, version, &bytes) else {
                refused += 1;
                continue;
            };
            let mut bytes = Bytes::from(bytes);
            if (api.recode)(&mut bytes, version).is_some() {
                assert_eq!(bytes.len(), left, "API {} v{version}", api.key);
                decoded += 1;
            }
        }
    }
    assert!(decoded > 10_000 && refused > 10_000, "{decoded} decoded, {refused} refused");
}

#[test]
fn text_that_is_not_utf8_is_rewritten_with_the_sizes_around_it() {
    const SHAPE: Shape = &[STRING, structure(&[STRING.tagged(0)]).tagged(1), BYTES];
    let sent = b"\x03a\xff\x02\xff\x01\x01\x05\x01\0\x02\x02\xe9rest";
    let mut walk = Walk::new(sent, 0, true);
    assert_eq!(walk.structure(SHAPE), Ok(()));
    let expected = b"\x05a\xef\xbf\xbd\x02\xff\x01\x01\x07\x01\0\x04\x04\xef\xbf\xbdrest";
    assert_eq!(walk.into_rewrites().apply(sent), expected[..]);
}

#[test]
fn rewritten_text_is_bounded_in_each_string_and_in_all() {
    let names = |count: i32, length: u16| {
        let name = [&length.to_be_bytes()[..], &vec![0xff; length.into()]].concat();
        [count.to_be_bytes().to_vec(), name.repeat(count as usize)].concat()
    };
    assert_eq!(walk_metadata(1, &names(2, 10_000)), Ok(0));
    assert_eq!(walk_metadata(1, &names(3, 10_000)), Err(Malformed::Text));
    assert_eq!(walk_metadata(1, &names(1, 11_000)), Err(Malformed::Text));
}

#[test]
fn elements_are_capped_even_when_they_are_all_there() {
    let names = |count: usize| [&(count as i32).to_be_bytes()[..], &vec![0; 2 * count]].concat();
    assert_eq!(walk_metadata(1, &names(MAX_ELEMENTS)), Ok(0));
    assert_eq!(walk_metadata(1, &names(MAX_ELEMENTS + 1)), Err(Malformed::TooManyElements));
    assert_eq!(walk_metadata(1, b"\x7f\xff\xff\xff"), Err(Malformed::TooManyElements));
}

#[test]
fn tagged_fields_count_as_elements() {
    assert_eq!(walk_metadata(12, b"\0\0\0\xff\xff\x7f"), Err(Malformed::TooManyElements));
}

#[test]
fn a_known_tagged_field_must_have_its_stated_size() {
    const SHAPE: Shape = &[I16.tagged(0)];
    let walk = |bytes| Walk::new(bytes, 0, true).structure(SHAPE);
    assert_eq!(walk(b"\x01\0\x02ab"), Ok(()));
    assert_eq!(walk(b"\x01\0\x03abc"), Err(Malformed::Length));
}
