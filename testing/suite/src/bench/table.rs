//! Tables in Markdown.

use ringsmith_plot::size_label;

/// What stands for a time that was not taken on a GPU.
pub(super) const UNTIMED: &str = "ran";

pub(crate) fn row(cells: impl IntoIterator<Item = String>) -> String {
    format!("| {} |\n", Vec::from_iter(cells).join(" | "))
}

/// A row for each size. A column without a cell is left out.
pub(super) fn by_size(sizes: &[usize], columns: Vec<(String, Vec<Option<String>>)>) -> String {
    let labels = sizes.iter().map(|&bytes| Some(size_label(bytes))).collect();
    let columns = [("Size".to_owned(), labels)].into_iter().chain(columns);
    let columns = Vec::from_iter(columns.filter(|(_, cells)| cells.iter().any(Option::is_some)));
    let mut table = row(columns.iter().map(|(heading, _)| heading.clone()));
    table += &format!("|{}\n", "--:|".repeat(columns.len()));
    for size in 0..sizes.len() {
        table += &row(columns.iter().map(|(_, cells)| cells[size].clone().unwrap_or("–".into())));
    }
    table
}
