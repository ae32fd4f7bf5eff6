//! Prints to standard output, with colours only if it is a terminal.

use std::fmt::Display;
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use comfy_table::{Table, presets};

use super::Error;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARNING: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const HEADING: Style = Style::new().bold();

/// Prints `text`. A closed pipe, as after `head`, neither stops the command nor fails it.
pub fn print(text: impl Display) -> Result<(), Error> {
    match write!(anstream::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::Print(error)),
        _ => Ok(()),
    }
}

pub fn say(line: impl Display) -> Result<(), Error> {
    print(format_args!("{line}\n"))
}

/// Lays out a table in the style of kubectl.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt()
}

/// Joins a number and a noun, such as `1 step` or `2 steps`.
pub fn count(number: usize, noun: &str) -> String {
    let ending = if number == 1 { "" } else { "s" };
    format!("{number} {noun}{ending}")
}

/// Strips the colours, as printing to a pipe does.
#[cfg(test)]
pub fn plain(text: impl Display) -> String {
    anstream::adapter::strip_str(&text.to_string()).to_string()
}
