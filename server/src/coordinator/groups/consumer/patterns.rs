//! The topics whose names a group's patterns match.
//!
//! A pattern is tried once on each name, so a new topic costs one match. A step does at most one
//! [`Slice`] of that work, and leaves the rest to later heartbeats.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use stave_protocol::TopicId;

use super::pattern_queue::{PatternQueue, Place};
use crate::metadata::Image;
use crate::re2::{Alphabet, Pattern, Slice};

/// After a slice that was used up, a group does no matching for this long.
pub(super) const PAUSE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Patterns {
    by_text: BTreeMap<String, Search>,
    paused_until: Duration,
}

/// One pattern's progress through the cluster's topics.
#[derive(Default)]
struct Search {
    topics: OrdMap<Arc<str>, TopicId>,
    /// The name at which the first pass over `topics` goes on, until that pass is over.
    cursor: Option<Arc<str>>,
    /// The names that have come since the first pass began, and have yet to be tried.
    added: BTreeSet<Arc<str>>,
    matched: BTreeSet<Arc<str>>,
    /// Kept only between slices, and only while `place` is at the front, since it can be large.
    compiled: Option<Box<Pattern>>,
    place: Option<Place>,
    last_turn_at: Duration,
}

impl Patterns {
    /// Takes the patterns that the members have now, and the topics that the cluster has.
    pub(super) fn follow<'a>(&mut self, texts: impl Iterator<Item = &'a str>, image: &Image) {
        let mut known = std::mem::take(&mut self.by_text);
        for text in BTreeSet::from_iter(texts) {
            let mut search = known.remove(text).unwrap_or_else(|| Search {
                topics: image.topic_ids.clone(),
                cursor: Some("".into()),
                ..Search::default()
            });
            search.follow(image);
            self.by_text.insert(text.to_owned(), search);
        }
    }

    /// Does a slice of matching, if one is due. Returns whether that finished any pattern's names.
    /// The patterns take turns, so a costly one holds up no other.
    pub(super) fn advance(&mut self, now: Duration, queue: &PatternQueue) -> bool {
        let (mut slice, mut has_finished) = (Slice::default(), false);
        while now >= self.paused_until
            && let Some((text, search)) = (self.by_text.iter_mut())
                .filter(|(_, search)| search.is_busy())
                .min_by_key(|(_, search)| search.last_turn_at)
        {
            search.last_turn_at = now;
            has_finished |= search.advance(text, &mut slice, queue);
            if slice.is_over() {
                self.paused_until = now + PAUSE;
            }
        }
        has_finished
    }

    /// Whether some pattern has yet to be tried on some name.
    pub(super) fn is_busy(&self) -> bool {
        self.by_text.values().any(Search::is_busy)
    }

    /// Whether a pattern has been tried on every name.
    pub(super) fn is_finished(&self, text: &str) -> bool {
        self.by_text.get(text).is_some_and(|search| !search.is_busy())
    }

    /// Whether a pattern matches a topic's name, or has yet to be tried on it.
    pub(super) fn may_match(&self, text: &str, name: &str) -> bool {
        self.by_text.get(text).is_none_or(|search| {
            search.matched.contains(name)
                || search.added.contains(name)
                || search.cursor.as_deref().is_some_and(|cursor| cursor <= name)
        })
    }

    /// The names that a pattern matches, or `None` until its first pass is over.
    pub(super) fn matched(&self, text: &str) -> Option<&BTreeSet<Arc<str>>> {
        self.by_text.get(text).filter(|search| search.cursor.is_none()).map(|it| &it.matched)
    }
}

impl Search {
    fn is_busy(&self) -> bool {
        self.cursor.is_some() || !self.added.is_empty()
    }

    fn follow(&mut self, image: &Image) {
        for change in self.topics.diff(&image.topic_ids) {
            match change {
                DiffItem::Add(name, _) => _ = self.added.insert(name.clone()),
                DiffItem::Remove(name, _) => {
                    self.added.remove(name);
                    self.matched.remove(name);
                }
                DiffItem::Update { .. } => {}
            }
        }
        self.topics = image.topic_ids.clone();
        // The last names to be tried may have been deleted.
        if !self.is_busy() {
            (self.compiled, self.place) = (None, None);
        }
    }

    /// Returns whether every name has now been tried. If not, the slice is over.
    fn advance(&mut self, text: &str, slice: &mut Slice, queue: &PatternQueue) -> bool {
        let place = self.place.take();
        let compile = || slice.compile(text, Alphabet::Ascii).ok().map(Box::new);
        // A release of format 1 may have stored a pattern that RE2 refuses. It matches nothing.
        let Some(mut pattern) = self.compiled.take().or_else(compile) else {
            (self.cursor, self.added) = Default::default();
            return true;
        };
        let has_decided = self.try_names(&mut pattern, slice);
        if self.is_busy() {
            let place = place.filter(|_| !has_decided).unwrap_or_else(|| queue.join());
            self.compiled = place.is_at_front().then_some(pattern);
            self.place = Some(place);
        }
        !self.is_busy()
    }

    /// Returns whether it has decided any name.
    fn try_names(&mut self, pattern: &mut Pattern, slice: &mut Slice) -> bool {
        let mut has_decided = false;
        if let Some(cursor) = self.cursor.take() {
            for (name, _) in self.topics.range(cursor..) {
                let Some(is_match) = pattern.matches(name, slice) else {
                    self.cursor = Some(name.clone());
                    return has_decided;
                };
                self.matched.extend(is_match.then(|| name.clone()));
                has_decided = true;
            }
        }
        while let Some(is_match) = self.added.first().and_then(|name| pattern.matches(name, slice))
        {
            self.matched.extend(self.added.pop_first().filter(|_| is_match));
            has_decided = true;
        }
        has_decided
    }
}

#[cfg(test)]
mod tests {
    use super::super::pattern_queue::COMPILED_PATTERNS_MAX;
    use super::*;

    /// It needs about three slices for each name that [`long_names`] gives.
    const COSTLY: &str = "(.?){500}(b?){500}.*1.{249}";

    fn long_names(prefixes: &[&str]) -> Image {
        let mut image = Image::default();
        for prefix in prefixes {
            image.topic_ids.insert(format!("{prefix:a<240}").into(), TopicId::default());
        }
        image
    }

    fn group(text: &str, image: &Image) -> Patterns {
        let mut patterns = Patterns::default();
        patterns.follow([text].into_iter(), image);
        patterns
    }

    fn compiled(groups: &[Patterns]) -> usize {
        let searches = groups.iter().flat_map(|group| group.by_text.values());
        searches.filter(|search| search.compiled.is_some()).count()
    }

    #[test]
    fn few_patterns_stay_compiled_and_all_take_turns_until_they_finish() {
        let (image, queue) = (long_names(&["1", "a1", "aa1"]), PatternQueue::default());
        let mut groups = [(); COMPILED_PATTERNS_MAX + 2].map(|()| group(COSTLY, &image));
        let is_past_first_name = |group: &Patterns| {
            group.by_text[COSTLY].cursor.as_deref().is_none_or(|cursor| cursor >= "a")
        };
        for round in 0..60 {
            for index in 0..groups.len() {
                if groups[index].advance(PAUSE * round, &queue) {
                    assert!(groups.iter().all(is_past_first_name));
                }
                assert!(compiled(&groups) <= COMPILED_PATTERNS_MAX);
            }
        }
        assert!(groups.iter().all(|group| group.is_finished(COSTLY)));
        assert_eq!(compiled(&groups), 0);
    }

    #[test]
    fn silent_groups_hold_up_no_usual_pattern_and_free_their_places_when_they_go() {
        let (mut image, queue) = (long_names(&["1"]), PatternQueue::default());
        let mut silent = [(); COMPILED_PATTERNS_MAX].map(|()| group(COSTLY, &image));
        silent.iter_mut().for_each(|group| assert!(!group.advance(PAUSE, &queue)));
        assert_eq!(compiled(&silent), COMPILED_PATTERNS_MAX);

        let mut costly = group(COSTLY, &image);
        for number in 0..2000 {
            image.topic_ids.insert(format!("{number:0>240}").into(), TopicId::default());
        }
        let mut usual = group(".*", &image);
        assert!((0..4).any(|round| usual.advance(PAUSE * round, &queue)));
        assert!(!(0..4).any(|round| costly.advance(PAUSE * round, &queue)));
        silent[0].follow([].into_iter(), &image);
        assert!((4..12).any(|round| costly.advance(PAUSE * round, &queue)));
    }

    #[test]
    fn a_pattern_is_not_kept_compiled_once_its_last_untried_topic_is_deleted() {
        let queue = PatternQueue::default();
        let mut groups = [group(COSTLY, &long_names(&[]))];
        assert!(groups[0].advance(PAUSE, &queue));
        groups[0].follow([COSTLY].into_iter(), &long_names(&["1"]));
        assert!(!groups[0].advance(2 * PAUSE, &queue));
        assert_eq!(compiled(&groups), 1);
        groups[0].follow([COSTLY].into_iter(), &long_names(&[]));
        assert_eq!(compiled(&groups), 0);
        assert!(groups[0].by_text[COSTLY].place.is_none());
    }
}
