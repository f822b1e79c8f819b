//! A disk in memory that keeps no more than [`Disk`] promises, and fails on request.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::rc::Rc;

use fastrand::Rng;
use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::{BLOCK, Disk, DiskError};

/// Files here cannot be sparse.
const FILE_BYTES_MAX: u64 = 64 << 20;

type Contents = Rc<RefCell<Vec<u8>>>;

/// A simulated data directory. Clones share it.
#[derive(Clone)]
pub struct MemoryDisk {
    state: Rc<RefCell<State>>,
    /// Every operation takes effect after one of these.
    delay: Rc<dyn Fn() -> LocalBoxFuture<'static, ()>>,
}

#[derive(Default)]
struct State {
    names: BTreeMap<String, Contents>,
    durable_names: BTreeMap<String, Contents>,
    in_flight: BTreeMap<u64, Write>,
    writes: u64,
    fail_next_write: bool,
    /// The last two writes that began on each file.
    recent: BTreeMap<String, [Range<usize>; 2]>,
    full: bool,
    /// A byte that every read fails on.
    unreadable: Option<(String, u64)>,
}

struct Write {
    contents: Contents,
    position: usize,
    bytes: Vec<u8>,
}

impl Write {
    fn land(&self, skip: usize, bytes: &[u8]) {
        let (mut contents, start) = (self.contents.borrow_mut(), self.position + skip);
        let length = contents.len().max(start + bytes.len());
        contents.resize(length, 0);
        contents[start..start + bytes.len()].copy_from_slice(bytes);
    }

    /// Each block ends up new, old or garbled.
    fn tear(&self, rng: &mut Rng) {
        for (index, block) in self.bytes.chunks(BLOCK as usize).enumerate() {
            let mut block = block.to_vec();
            match rng.u8(..4) {
                0 => continue,
                1 => rng.fill(&mut block[rng.clone().usize(..BLOCK as usize)..]),
                _ => {}
            }
            self.land(index * BLOCK as usize, &block);
        }
    }
}

impl Default for MemoryDisk {
    fn default() -> Self {
        Self::with_delay(|| async {}.boxed_local())
    }
}

impl MemoryDisk {
    /// An empty disk on which each operation first waits for `delay`.
    pub fn with_delay(delay: impl Fn() -> LocalBoxFuture<'static, ()> + 'static) -> Self {
        Self { state: Rc::default(), delay: Rc::new(delay) }
    }

    /// The process died, and its tasks were dropped. Each unfinished write happened or did not.
    pub fn crash(&self, rng: &mut Rng) {
        let in_flight = std::mem::take(&mut self.state.borrow_mut().in_flight);
        in_flight.values().filter(|_| rng.bool()).for_each(|write| write.land(0, &write.bytes));
    }

    /// Tears each unfinished write, and returns their number. Each unsynced name keeps its old or
    /// its new meaning.
    pub fn lose_power(&self, rng: &mut Rng) -> usize {
        let state = &mut *self.state.borrow_mut();
        let torn = std::mem::take(&mut state.in_flight);
        torn.values().for_each(|write| write.tear(rng));
        let names: BTreeSet<_> = state.names.keys().chain(state.durable_names.keys()).collect();
        let survivor = |name: &String| {
            let view = if rng.bool() { &state.names } else { &state.durable_names };
            Some((name.clone(), view.get(name)?.clone()))
        };
        state.names = names.into_iter().filter_map(survivor).collect();
        state.durable_names = state.names.clone();
        torn.len()
    }

    /// The next write to finish tears and reports an error.
    pub fn fail_next_write(&self) {
        self.state.borrow_mut().fail_next_write = true;
    }

    /// Sets what [`Disk::is_full`] says. Writes go on, as they would from the reserve.
    pub fn set_full(&self, full: bool) {
        self.state.borrow_mut().full = full;
    }

    #[cfg(test)]
    pub(crate) fn lose_sector(&self, name: &str, position: u64) {
        self.state.borrow_mut().unreadable = Some((name.to_owned(), position));
    }

    /// A file disappears, at once and for good.
    pub fn lose_file(&self, name: &str) {
        let state = &mut *self.state.borrow_mut();
        state.names.remove(name);
        state.durable_names.remove(name);
    }

    /// Every file's name.
    pub fn names(&self) -> Vec<String> {
        self.state.borrow().names.keys().cloned().collect()
    }

    /// Looks at, or damages, the bytes of a file that exists.
    pub fn edit<T>(&self, name: &str, edit: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        edit(&mut self.state.borrow().names[name].borrow_mut())
    }

    /// Whether one of a file's last two writes covers a byte. The last may not have finished.
    pub fn is_recent(&self, name: &str, position: usize) -> bool {
        let state = self.state.borrow();
        state
            .recent
            .get(name)
            .is_some_and(|writes| writes.iter().any(|write| write.contains(&position)))
    }

    /// An independent disk, with no delay, that has only what is durable on this one.
    pub fn copy(&self) -> Self {
        let copy = |(name, contents): (&String, &Contents)| {
            (name.clone(), Rc::new(RefCell::new(contents.borrow().clone())))
        };
        let names: BTreeMap<_, _> = self.state.borrow().durable_names.iter().map(copy).collect();
        let state = State { durable_names: names.clone(), names, ..State::default() };
        Self { state: Rc::new(RefCell::new(state)), ..Self::default() }
    }

    /// Replaces every file with what is durable on `backup`. No process may be using this disk.
    pub fn restore(&self, backup: &Self) {
        self.state.swap(&backup.copy().state);
    }

    async fn existing(&self, operation: &'static str, name: &str) -> Result<Contents, DiskError> {
        (self.delay)().await;
        let contents = self.state.borrow().names.get(name).cloned();
        contents.ok_or_else(|| error(operation, name, libc::ENOENT))
    }
}

impl Disk for MemoryDisk {
    async fn write(
        &self,
        name: &str,
        position: u64,
        length: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), DiskError> {
        assert!(position.is_multiple_of(BLOCK) && (length as u64).is_multiple_of(BLOCK));
        if position > FILE_BYTES_MAX {
            return Err(error("write", name, libc::EFBIG));
        }
        let mut bytes = vec![0xa5; length];
        fill(&mut bytes);
        let ticket = {
            let state = &mut *self.state.borrow_mut();
            let contents = state.names.entry(name.to_owned()).or_default().clone();
            state.writes += 1;
            let recent = state.recent.entry(name.to_owned()).or_default();
            *recent = [recent[1].clone(), position as usize..position as usize + length];
            let write = Write { contents, position: position as usize, bytes };
            state.in_flight.insert(state.writes, write);
            state.writes
        };
        (self.delay)().await;
        let mut state = self.state.borrow_mut();
        let write = state.in_flight.remove(&ticket).expect("a crash drops the writer too");
        if std::mem::take(&mut state.fail_next_write) {
            write.tear(&mut Rng::with_seed(ticket));
            return Err(error("write", name, libc::EIO));
        }
        write.land(0, &write.bytes);
        Ok(())
    }

    async fn read(&self, name: &str, position: u64, length: usize) -> Result<Vec<u8>, DiskError> {
        // A real disk allocates the whole buffer, however little the file has.
        assert!(length as u64 <= FILE_BYTES_MAX, "a read of {length} bytes");
        let contents = self.existing("read", name).await?;
        if let Some((file, lost)) = &self.state.borrow().unreadable
            && file == name
            && (position..position + length as u64).contains(lost)
        {
            return Err(error("read", name, libc::EIO));
        }
        let contents = contents.borrow();
        let rest = contents.get(position as usize..).unwrap_or_default();
        Ok(rest[..length.min(rest.len())].to_vec())
    }

    async fn truncate(&self, name: &str, length: u64) -> Result<(), DiskError> {
        self.existing("truncate", name).await?.borrow_mut().truncate(length as usize);
        Ok(())
    }

    async fn rename(&self, from: &str, to: &str) -> Result<(), DiskError> {
        let contents = self.existing("rename", from).await?;
        let names = &mut self.state.borrow_mut().names;
        names.remove(from);
        names.insert(to.to_owned(), contents);
        Ok(())
    }

    async fn remove(&self, name: &str) -> Result<(), DiskError> {
        (self.delay)().await;
        self.state.borrow_mut().names.remove(name);
        Ok(())
    }

    async fn list(&self, directory: &str) -> Result<Vec<(String, u64)>, DiskError> {
        (self.delay)().await;
        let names = &self.state.borrow().names;
        let inside = names.iter().filter(|(name, _)| name.starts_with(directory));
        Ok(inside.map(|(name, contents)| (name.clone(), contents.borrow().len() as u64)).collect())
    }

    async fn sync_directory(&self, directory: &str) -> Result<(), DiskError> {
        (self.delay)().await;
        let State { names, durable_names, .. } = &mut *self.state.borrow_mut();
        durable_names.retain(|name, _| !name.starts_with(directory));
        let inside = names.iter().filter(|(name, _)| name.starts_with(directory));
        durable_names.extend(inside.map(|(name, contents)| (name.clone(), contents.clone())));
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.state.borrow().full
    }
}

fn error(operation: &'static str, name: &str, code: i32) -> DiskError {
    DiskError { operation, path: name.into(), cause: io::Error::from_raw_os_error(code) }
}
