//! Reports in files. Only the JSON one is ever read back.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use serde::{Deserialize, Serialize};
use stave_client::{Context, Error};
use tempfile::NamedTempFile;

use super::block::printable;
use super::{Comparison, FORMAT_VERSION, Group, Report, content, page};

const READ_MAX_BYTES: u64 = 1 << 30;

/// What a [`ReportFile`] holds.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Format {
    /// All the results, for programs and for [`Report::read`].
    Json,
    /// One page that needs no network and no script.
    Html,
    /// An HdrHistogram interval log of the ack latencies.
    Hdr,
}

/// A path that was writable before the load began.
#[derive(Debug)]
pub struct ReportFile {
    format: Format,
    path: PathBuf,
}

impl ReportFile {
    /// Leaves whatever is at the paths as it is, so that a run that fails costs no earlier report.
    /// None of them may be one of `inputs`.
    pub fn check(
        wanted: impl IntoIterator<Item = (Format, PathBuf)>,
        inputs: &[PathBuf],
    ) -> Result<Vec<Self>, Error> {
        let mut files = Vec::new();
        let mut taken = Vec::from_iter(inputs.iter().flat_map(fs::canonicalize));
        for (format, path) in wanted {
            let refusal = |cause: &dyn std::fmt::Display, fix| {
                Error::with_fix(format!("cannot write {}: {cause}", path.display()), fix)
            };
            let real_path = writable(&path).map_err(|cause| {
                refusal(&cause, "name a file in a directory that exists and that you may write to")
            })?;
            if taken.contains(&real_path) {
                let fix = "give each output a file of its own";
                return Err(refusal(&"another argument names it too", fix));
            }
            taken.push(real_path);
            files.push(Self { format, path });
        }
        Ok(files)
    }

    /// Replaces the file's contents with `report`.
    pub fn write(&self, report: &Report) -> Result<(), Error> {
        match self.format {
            Format::Json => self.write_json(report),
            Format::Html => self.replace(page::render(report)),
            Format::Hdr => self.replace(interval_log(report).context("cannot encode histograms")?),
        }
    }

    /// Replaces the file's contents with `comparison`, which has no histograms.
    pub fn write_comparison(&self, comparison: &Comparison<'_>) -> Result<(), Error> {
        match self.format {
            Format::Html => self.replace(comparison.page()),
            Format::Json | Format::Hdr => self.write_json(comparison),
        }
    }

    /// Replaces the file's contents with `results`, as JSON.
    pub fn write_json(&self, results: &impl Serialize) -> Result<(), Error> {
        let json = serde_json::to_string_pretty(results).context("cannot encode the report")?;
        self.replace(json + "\n")
    }

    fn replace(&self, bytes: impl AsRef<[u8]>) -> Result<(), Error> {
        let failure = format!("cannot write {}", self.path.display());
        replace(&self.path, bytes.as_ref()).context(failure)
    }
}

/// A regular file is replaced whole or not at all. A pipe or a device is written to.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let old = fs::metadata(path).ok();
    let target = if old.is_some() { regular(path) } else { Some(path.to_owned()) };
    let Some(target) = target else { return fs::write(path, bytes) };
    let mut file = temporary_beside(&target)?;
    old.map_or(Ok(()), |old| file.as_file().set_permissions(old.permissions()))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(target)?;
    Ok(())
}

/// The path without links, if it is that of a regular file.
fn regular(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok().filter(|real_path| real_path.is_file())
}

fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    // As for any new file, the umask narrows this.
    let permissions = Permissions::from_mode(0o666);
    tempfile::Builder::new().permissions(permissions).tempfile_in(path.parent().unwrap_or(path))
}

/// Gives the path without links, if it has such a form. A pipe has none.
fn writable(path: &Path) -> io::Result<PathBuf> {
    let real_path = || path.canonicalize().unwrap_or_else(|_| path.to_owned());
    match File::create_new(path) {
        Ok(_) => {
            let real_path = real_path();
            fs::remove_file(path).map(|()| real_path)
        }
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            File::options().append(true).open(path)?;
            regular(path).as_deref().map(temporary_beside).transpose()?;
            Ok(real_path())
        }
        Err(error) => Err(error),
    }
}

/// The runs of a sweep follow one another, each under a tag of its own.
fn interval_log(report: &Report) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let (mut log, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
    let label = printable(report.label.as_deref().unwrap_or_default());
    let mut writer = IntervalLogWriterBuilder::new()
        .add_comment(format!("Ack latencies in microseconds, from stave bench. {label}").trim_end())
        .with_max_value_divisor(1e3)
        .begin_log_with(&mut log, &mut serializer)?;
    for (name, fact) in content::setup::environment(report) {
        writer.write_comment(&printable(&format!("{name}: {fact}")))?;
    }
    let mut start_s = 0.0;
    for (number, run) in (1..).zip(&report.runs) {
        let name = format!("run-{number}");
        let settings = content::setup::settings_line(run);
        writer.write_comment(&printable(&format!("{name}: {settings}")))?;
        let tag = Tag::new(&name).filter(|_| report.runs.len() > 1);
        for interval in &run.intervals {
            let [at, length] =
                [start_s + interval.at_s, interval.length_s].map(Duration::from_secs_f64);
            writer.write_histogram(&interval.histogram(), at, length, tag)?;
        }
        start_s += run.intervals.last().map_or(0.0, |last| last.at_s + last.length_s);
    }
    Ok(log)
}

impl Report {
    /// From a file in [`Format::Json`].
    pub fn read(path: &Path) -> Result<Self, Error> {
        #[derive(Deserialize)]
        #[serde(expecting = "an object with a format_version")]
        struct Header {
            format_version: u32,
        }

        let (name, fix) = (path.display(), "give a file that stave bench --json wrote");
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(READ_MAX_BYTES).read_to_end(&mut bytes))
            .map_err(|cause| Error::with_fix(format!("cannot read {name}: {cause}"), fix))?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let invalid = |cause| Error::with_fix(format!("{name} is not a report: {cause}"), fix);
        let Header { format_version } = serde_json::from_str(&text).map_err(invalid)?;
        if format_version > FORMAT_VERSION {
            return Err(Error::with_fix(
                format!("{name} has format version {format_version}, newer than {FORMAT_VERSION}"),
                "use the release of Stave that wrote it",
            ));
        }
        let report: Self = serde_json::from_str(&text).map_err(invalid)?;
        Ok(Self { groups: Group::all(&report.runs), ..report })
    }
}
