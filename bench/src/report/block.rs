//! The blocks that a report is made of. The terminal and the HTML page show the same blocks.
//!
//! Their strings are plain text, which may be a user's or a broker's, and each output escapes them.

use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, Table, presets};
use maud::{Markup, Render, html};

const COLUMNS: u16 = 100;

pub(crate) type Facts = Vec<(&'static str, String)>;

pub(crate) enum Block {
    /// The first row holds the column headers, and the first column the names of the rows.
    Table(Vec<Vec<String>>),
    Facts(Facts),
    Note(String),
    Warning(String),
}

/// One row of a [`Block::Table`], from anything that can be displayed.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub(crate) use row;

/// For a terminal, in lines of at most [`COLUMNS`].
pub(crate) fn text(blocks: &[Block]) -> String {
    let paragraphs =
        blocks.chunk_by(|a, b| matches!((a, b), (Block::Warning(_), Block::Warning(_))));
    let lines = |paragraph: &[Block]| Vec::from_iter(paragraph.iter().map(Block::text)).join("\n");
    Vec::from_iter(paragraphs.map(lines)).join("\n\n")
}

/// `text` on one line, with nothing in it that a terminal would obey.
pub(super) fn printable(text: &str) -> String {
    let show = |letter: char| match letter.is_control() {
        true => letter.escape_default().to_string(),
        false => letter.to_string(),
    };
    text.chars().map(show).collect()
}

impl Block {
    fn text(&self) -> String {
        let rows = match self {
            Self::Table(rows) => rows.clone(),
            Self::Facts(facts) => facts.iter().map(|(name, fact)| row![name, fact]).collect(),
            Self::Note(note) => vec![row![note]],
            Self::Warning(warning) => vec![row!["warning:", warning]],
        };
        let mut table = Table::new();
        table.load_preset(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
        table.set_width(COLUMNS);
        table.add_rows(rows.iter().map(|row| row.iter().map(|cell| printable(cell))));
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((if index == 0 { 0 } else { 2 }, 0));
            match (self, index) {
                (Self::Table(_), 1..) => column.set_cell_alignment(CellAlignment::Right),
                (Self::Facts(_) | Self::Warning(_), 0) => {
                    column.set_constraint(ColumnConstraint::ContentWidth);
                }
                _ => {}
            }
        }
        table.trim_fmt()
    }
}

impl Render for Block {
    fn render(&self) -> Markup {
        html! {
            @match self {
                Self::Table(rows) => table {
                    tr { @for header in &rows[0] { th { (header) } } }
                    @for row in &rows[1..] { tr { @for cell in row { td { (cell) } } } }
                },
                Self::Facts(facts) => table.facts {
                    @for (name, fact) in facts { tr { td { (name) } td { (fact) } } }
                },
                Self::Note(note) => p { (note) },
                Self::Warning(warning) => p.warning { (warning) },
            }
        }
    }
}
