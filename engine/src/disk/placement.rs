//! Which of a broker's directories has each file.
//!
//! A new file goes to its home: a segment by its partition, and a journal by its shard. A file that
//! is found elsewhere at the start stays there, so nothing is ever copied, and no file says where
//! another is. Files whose names differ only after the first dot are always together.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use stave_protocol::{PartitionId, TopicId};

use super::{DiskError, JOURNALS, Reserve, SEGMENTS};

#[derive(Debug)]
pub(crate) struct Placement {
    roots: Vec<PathBuf>,
    /// The files that were outside their home directory at start-up, by stem. It never grows.
    strays: HashMap<String, usize>,
}

impl Placement {
    /// Looks at what each directory holds, and changes nothing.
    pub(crate) fn find(roots: Vec<PathBuf>) -> Result<Self, DiskError> {
        let mut found = HashMap::new();
        let searched = if roots.len() > 1 { &roots[..] } else { &[] };
        for (place, root) in searched.iter().enumerate() {
            for (name, _) in [list(root, JOURNALS)?, list(root, SEGMENTS)?].concat() {
                if !name.ends_with(".orphan")
                    && let Some(other) = found.insert(stem(&name).to_owned(), place)
                    && other != place
                {
                    let why = format!("{:?} has {}.* too", roots[other], stem(&name));
                    let cause = io::Error::new(io::ErrorKind::AlreadyExists, why);
                    return Err(DiskError::new("use", root.join(name), cause));
                }
            }
        }
        found.retain(|stem, place| *place != home(stem, roots.len()));
        found.shrink_to_fit();
        Ok(Self { roots, strays: found })
    }

    pub(crate) fn roots(&self) -> &[PathBuf] {
        &self.roots
    }

    pub(super) fn is_stray(&self, name: &str) -> bool {
        self.strays.contains_key(stem(name))
    }

    fn place(&self, name: &str) -> usize {
        let stem = stem(name);
        self.strays.get(stem).copied().unwrap_or_else(|| home(stem, self.roots.len()))
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.roots[self.place(name)].join(name)
    }

    /// The names and lengths of a subdirectory's files, in every directory.
    pub(super) fn list(&self, directory: &str) -> Result<Vec<(String, u64)>, DiskError> {
        let lists: Result<Vec<_>, _> =
            self.roots.iter().map(|root| list(root, directory)).collect();
        Ok(lists?.concat())
    }
}

fn stem(name: &str) -> &str {
    name.split_once('.').map_or(name, |(stem, _)| stem)
}

fn home(stem: &str, directories: usize) -> usize {
    let by_name = || match stem.split_once('/')? {
        (JOURNALS, file) => Some(file.split_once('-')?.1.parse::<usize>().ok()? % directories),
        (_, file) => {
            let mut parts = file.split('-');
            let topic = TopicId(parts.next()?.parse().ok()?);
            Some(home_of(PartitionId { topic, index: parts.next()?.parse().ok()? }, directories))
        }
    };
    by_name().unwrap_or(0)
}

/// With as many directories as shards, each shard has one to itself.
fn home_of(partition: PartitionId, directories: usize) -> usize {
    partition.shard(directories as u16).0.into()
}

/// A subdirectory that is missing is empty.
fn list(root: &Path, directory: &str) -> Result<Vec<(String, u64)>, DiskError> {
    let describe = |entry: fs::DirEntry| {
        Ok((format!("{directory}/{}", entry.file_name().display()), entry.metadata()?.len()))
    };
    let files = match fs::read_dir(root.join(directory)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries.and_then(|all| all.map(|entry| describe(entry?)).collect()),
    };
    files.map_err(|cause| DiskError::new("list", root.join(directory), cause))
}

/// The directories that hold a broker's logs, each with its reserve. All its shards share this.
#[derive(Debug)]
pub struct Directories {
    pub(super) placement: Placement,
    reserves: Vec<Arc<Reserve>>,
}

impl Directories {
    /// Finds the files in from 1 to 65,535 directories. Their order decides only where new ones go.
    pub fn open(all: Vec<(PathBuf, Arc<Reserve>)>) -> Result<Self, DiskError> {
        assert!((1..=usize::from(u16::MAX)).contains(&all.len()));
        let (roots, reserves) = all.into_iter().unzip();
        Ok(Self { placement: Placement::find(roots)?, reserves })
    }

    pub(crate) fn single(root: PathBuf, reserve: Arc<Reserve>) -> Self {
        let placement = Placement { roots: vec![root], strays: HashMap::new() };
        Self { placement, reserves: vec![reserve] }
    }

    /// Each directory, with the reserve that knows its total and free bytes.
    pub fn iter(&self) -> impl Iterator<Item = (&Path, &Reserve)> {
        let roots = self.placement.roots.iter().map(PathBuf::as_path);
        roots.zip(self.reserves.iter().map(Arc::as_ref))
    }

    /// The directory that gets a partition's new segments. Those from before a directory was added
    /// may be in another.
    pub fn home(&self, partition: PartitionId) -> &Path {
        &self.placement.roots[home_of(partition, self.reserves.len())]
    }

    pub(super) fn reserve_for(&self, name: &str) -> &Arc<Reserve> {
        &self.reserves[self.placement.place(name)]
    }

    /// Any shard may need room in any directory, so one that is full stops them all.
    pub(super) fn is_full(&self) -> bool {
        self.reserves.iter().any(|reserve| reserve.is_full())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::SegmentId;
    use crate::store::SegmentFile;
    use crate::testing::partition;

    fn segment(index: i32) -> String {
        SegmentFile { partition: partition(index), id: SegmentId(7) }.name()
    }

    fn put(root: &Path, name: &str) {
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs::write(root.join(name), "").unwrap();
    }

    #[test]
    fn new_segments_and_journals_are_spread_evenly() {
        let placement =
            Placement::find(["/no/a", "/no/b", "/no/c"].map(Into::into).into()).unwrap();
        let mut counts = [0; 3];
        for index in 0..12 {
            assert_eq!(placement.place(&segment(index)), home_of(partition(index), 3));
            counts[placement.place(&segment(index))] += 1;
        }
        assert_eq!(counts, [4; 3]);
        let names = ["layout", "9-1.journal", "9-2.manifest.draft", "9-3.journal"];
        assert_eq!(names.map(|name| placement.place(&format!("journals/{name}"))), [0, 1, 2, 0]);
    }

    #[test]
    fn one_full_directory_stops_all_and_spends_only_its_own_reserve() {
        let roots = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let open = |root: &Path| (root.to_owned(), Reserve::open(root, 0).unwrap().into());
        let all = Directories::open(roots.iter().map(|root| open(root.path())).collect()).unwrap();
        assert!(!all.is_full());
        all.reserve_for("journals/1-1.journal").release().unwrap();
        assert_eq!(Vec::from_iter(all.iter().map(|(_, reserve)| reserve.is_full())), [false, true]);
        assert!(all.is_full());
    }

    #[test]
    fn a_file_stays_where_it_is_found_and_its_index_joins_it_but_a_copy_is_refused() {
        let parent = tempfile::tempdir().unwrap();
        let roots = vec![parent.path().join("a"), parent.path().join("b")];
        (0..2).for_each(|index| put(&roots[0], &segment(index)));
        let placement = Placement::find(roots.clone()).unwrap();
        for name in [segment(0), segment(1)] {
            assert_eq!(placement.path(&name), roots[0].join(&name));
            assert_eq!(placement.place(&name.replace(".log", ".index")), 0);
        }
        put(&roots[1], &segment(0));
        assert!(Placement::find(roots).unwrap_err().to_string().ends_with(".* too"));
    }
}
