use std::hash::{BuildHasherDefault, DefaultHasher};
use std::time::{Duration, Instant};

use super::*;

type FixedLedger = Ledger<BuildHasherDefault<DefaultHasher>>;

fn producing(bytes_per_s: u64) -> Rates {
    [NonZeroU64::new(bytes_per_s), None]
}

fn account(client: &str, bytes_per_s: u64) -> Account<'_> {
    let rate = bytes_per_s.try_into().unwrap();
    Account { user: None, client: Some(client), flow: Flow::Produce, rate }
}

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[test]
fn the_most_specific_quota_applies_and_says_who_shares_it() {
    let (ann, app) = (|| Who::Named("ann".to_owned()), || Who::Named("app".to_owned()));
    let ranked = [
        (ann(), app(), Some("ann"), Some("app")),
        (ann(), Who::Default, Some("ann"), Some("app")),
        (ann(), Who::Unspecified, Some("ann"), None),
        (Who::Default, app(), Some("ann"), Some("app")),
        (Who::Default, Who::Default, Some("ann"), Some("app")),
        (Who::Default, Who::Unspecified, Some("ann"), None),
        (Who::Unspecified, app(), None, Some("app")),
        (Who::Unspecified, Who::Default, None, Some("app")),
    ];
    let ranked = ranked.map(|(user, client, one, two)| (Entity { user, client }, (one, two)));
    let mut quotas = Quotas::default();
    for rank in [3, 7, 0, 5, 1, 6, 2, 4] {
        quotas.set(&ranked[rank].0, producing(rank as u64 + 1));
    }
    assert_eq!(quotas.account("ann", "app", Flow::Fetch), None);
    assert_eq!(quotas.account("bob", "", Flow::Produce).unwrap().rate.get(), 5);
    for (rate, (entity, sharers)) in (1..).zip(ranked) {
        let found = quotas.account("ann", "app", Flow::Produce).unwrap();
        assert_eq!((found.rate.get(), (found.user, found.client)), (rate, sharers));
        quotas.set(&entity, Rates::default());
    }
    assert_eq!(quotas, Quotas::default());
}

#[test]
fn an_account_waits_for_what_passes_a_seconds_worth_and_saves_up_no_more() {
    let start = Instant::now();
    let (ledger, app) = (FixedLedger::new(start), account("app", 1000));
    assert_eq!(ledger.book(app, 1000, start), ms(0));
    assert_eq!(ledger.book(app, 500, start), ms(500));
    assert_eq!(ledger.book(app, 0, start + ms(499)), ms(1));
    assert_eq!(ledger.book(app, 0, start + ms(500)), ms(0));
    assert_eq!(ledger.book(app, 3000, start + ms(3_600_000)), ms(2000));
    [500, 1, 2000].into_iter().for_each(|wait| ledger.count_throttle(Flow::Produce, ms(wait)));
    assert_eq!(ledger.throttled(Flow::Produce), (3, ms(2501)));
    assert_eq!(ledger.throttled(Flow::Fetch), (0, ms(0)));
}

#[test]
fn a_client_that_waits_as_it_is_told_gets_its_rate() {
    let start = Instant::now();
    let (ledger, mut now) = (FixedLedger::new(start), start);
    for _ in 0..10_100 {
        now += ledger.book(account("app", 33_300), 333, now);
    }
    assert_eq!(now - start, ms(100_000));
}

#[test]
fn a_client_that_never_waits_gets_its_rate_and_a_bounded_debt() {
    let start = Instant::now();
    let (ledger, app) = (FixedLedger::new(start), account("app", 1000));
    let (mut taken_bytes, mut longest_wait) = (0, ms(0));
    for now in (0..100_000).map(|elapsed_ms| start + ms(elapsed_ms)) {
        while !ledger.is_overdrawn(app, now) {
            longest_wait = longest_wait.max(ledger.book(app, 100, now));
            taken_bytes += 100;
        }
    }
    assert_eq!((taken_bytes, longest_wait), (106_000, ms(5100)));
}

#[test]
fn a_debt_is_not_another_clients_another_flows_or_a_later_quotas() {
    let start = Instant::now();
    let (ledger, app) = (FixedLedger::new(start), account("app", 1));
    assert_eq!(ledger.book(app, usize::MAX, start), ms(i32::MAX as u64));
    for other in [account("other", 1), Account { flow: Flow::Fetch, ..app }, account("app", 2)] {
        assert_eq!(ledger.book(other, 1, start), ms(0));
    }
}

fn work(flow: Flow, value: f64) -> Account<'static> {
    Account { flow, rate: flow.rate(value).unwrap(), ..account("app", 1) }
}

#[test]
fn request_time_is_a_share_of_one_shard_and_its_debt_is_soon_forgotten() {
    let start = Instant::now();
    let (ledger, app) = (FixedLedger::new(start), work(Flow::RequestTime, 12.5));
    assert_eq!(ledger.book(app, 125_000_000, start), ms(0));
    assert_eq!(ledger.book(app, 25_000_000, start), ms(200));
    assert_eq!(ledger.book(app, usize::MAX, start), ms(10_000));
    assert_eq!(ledger.book(app, 0, start + ms(10_000)), ms(0));
}

#[test]
fn mutations_have_kafkas_burst_and_a_refund_leaves_the_earlier_debt() {
    let start = Instant::now();
    let (ledger, app) = (FixedLedger::new(start), work(Flow::Mutations, 2.5));
    assert_eq!(ledger.book(app, 27, start), ms(0));
    assert_eq!(ledger.book(app, 3, start), ms(1000));
    assert_eq!(ledger.book(app, 100, start), ms(41_000));
    ledger.refund(app, 100, start);
    assert_eq!(ledger.book(app, 0, start), ms(1000));
}

#[test]
fn every_shards_bytes_count() {
    let start = Instant::now();
    let (ledger, app) = (FixedLedger::new(start), account("app", 1000));
    ledger.book(app, 1000, start);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..5000).for_each(|_| _ = ledger.book(app, 1, start)));
        }
    });
    assert_eq!(ledger.book(app, 0, start), ms(20_000));
}

#[test]
fn more_client_ids_than_slots_erase_no_debt_and_leave_nothing_behind() {
    let start = Instant::now();
    let (ledger, app) = (FixedLedger::new(start), account("app", 1000));
    ledger.book(app, 61_000, start);
    for id in 0..2 * Ledger::SLOTS {
        assert!(ledger.book(account(&id.to_string(), 1000), 1001, start) >= ms(1));
    }
    assert_eq!(ledger.book(app, 0, start), ms(60_000));
    for id in 0..1000 {
        let id = format!("later {id}");
        assert_eq!(ledger.book(account(&id, 1000), 1001, start + ms(30_000)), ms(1));
    }
}
