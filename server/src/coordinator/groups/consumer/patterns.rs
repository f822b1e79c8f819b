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
    /// Kept only between slices, since it can be large.
    compiled: Option<Box<Pattern>>,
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
    pub(super) fn advance(&mut self, now: Duration) -> bool {
        let (mut slice, mut has_finished) = (Slice::default(), false);
        while now >= self.paused_until
            && let Some((text, search)) = (self.by_text.iter_mut())
                .filter(|(_, search)| search.is_busy())
                .min_by_key(|(_, search)| search.last_turn_at)
        {
            search.last_turn_at = now;
            has_finished |= search.advance(text, &mut slice);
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
    }

    /// Returns whether every name has now been tried. If not, the slice is over.
    fn advance(&mut self, text: &str, slice: &mut Slice) -> bool {
        let compile = || slice.compile(text, Alphabet::Ascii).ok().map(Box::new);
        // A release of format 1 may have stored a pattern that RE2 refuses. It matches nothing.
        let Some(mut pattern) = self.compiled.take().or_else(compile) else {
            (self.cursor, self.added) = Default::default();
            return true;
        };
        self.try_names(&mut pattern, slice);
        self.compiled = self.is_busy().then_some(pattern);
        !self.is_busy()
    }

    fn try_names(&mut self, pattern: &mut Pattern, slice: &mut Slice) {
        if let Some(cursor) = self.cursor.take() {
            for (name, _) in self.topics.range(cursor..) {
                let Some(is_match) = pattern.matches(name, slice) else {
                    self.cursor = Some(name.clone());
                    return;
                };
                self.matched.extend(is_match.then(|| name.clone()));
            }
        }
        while let Some(is_match) = self.added.first().and_then(|name| pattern.matches(name, slice))
        {
            self.matched.extend(self.added.pop_first().filter(|_| is_match));
        }
    }
}
