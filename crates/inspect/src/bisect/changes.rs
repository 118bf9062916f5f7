//! What a rewrite changed in a graph's text.

use std::collections::HashMap;

use itertools::Itertools;

use crate::text::{FIELD_WIDTH, elide};

/// A node's number and type keep this much of a line, however long its operation is.
const LEAST_TYPE_WIDTH: usize = 20;

/// The lines of each text that the other does not have, with those that read them.
pub fn changed_lines(graphs: [&str; 2]) -> [Vec<String>; 2] {
    let keyed = graphs.map(keyed_lines);
    [[0, 1], [1, 0]].map(|[own, other]| {
        let mut others = keyed[other].iter().map(|(key, _)| key).counts();
        let mut is_matched =
            |key| others.get_mut(key).filter(|n| **n > 0).map(|n| *n -= 1).is_some();
        let changed = keyed[own].iter().filter(|(key, _)| !is_matched(key));
        changed.map(|(_, line)| line.trim().to_owned()).collect()
    })
}

/// A rewrite renumbers all later nodes, so a line goes by its words and those of its operands.
fn keyed_lines(graph: &str) -> Vec<(String, &str)> {
    let (mut definitions, mut inputs) = (HashMap::new(), 0);
    let lines = graph.lines().filter(|line| !line.trim_start().starts_with('#'));
    let keyed = lines.map(|line| {
        // Each subgraph numbers its own nodes.
        let depth = line.len() - line.trim_start().len();
        let mut parts = line.trim_start().split('%');
        let (mut words, mut numbers) = (parts.next().unwrap_or_default().to_owned(), Vec::new());
        let defines = words.is_empty();
        for part in parts {
            let rest = part.trim_start_matches(|c: char| c.is_ascii_digit());
            numbers.push(&part[..part.len() - rest.len()]);
            words += rest;
        }
        // Nothing else tells the inputs of a subgraph apart.
        if words.contains("= input") {
            inputs += 1;
            words += &inputs.to_string();
        }
        let (own, operands) = numbers.split_at(usize::from(defines).min(numbers.len()));
        let operands = operands.iter().filter_map(|&number| definitions.get(&(depth, number)));
        let key = format!("{words}\n{}", operands.format("\n"));
        definitions.extend(own.first().map(|&number| ((depth, number), words)));
        (key, line)
    });
    keyed.collect()
}

/// The changed lines, made to fit. Of a line that both sides have but for a few words, such as its
/// layout or its kernel, the operation gives way to those words.
pub fn shortened(sides: [&Vec<String>; 2]) -> [Vec<String>; 2] {
    [[0, 1], [1, 0]].map(|[own, other]| {
        let shorten = |line: &String| {
            let Some((ty, work)) = line.split_once(" = ") else { return line.clone() };
            let (work, place) = split_notes(work);
            let room = FIELD_WIDTH - " = ".len() - place.chars().count().min(FIELD_WIDTH / 2);
            let twins = sides[other].iter().filter_map(|line| line.split_once(" = "));
            let twin =
                twins.map(|(_, work)| split_notes(work).0).find(|twin| same_node(twin, work));
            let work = around_change(work, twin, room - LEAST_TYPE_WIDTH);
            format!("{} = {work}{place}", elide(ty, room - work.chars().count()))
        };
        sides[own].iter().map(shorten).collect()
    })
}

/// The operation with its handle, and where it is put. Its origins and values are left out.
fn split_notes(work: &str) -> (&str, &str) {
    let first = |notes: &[&str]| notes.iter().filter_map(|note| work.find(note)).min();
    let place = first(&[" kernel ", " layout ["]).unwrap_or(work.len());
    (&work[..first(&[" origins [", " values ["]).unwrap_or(place).min(place)], &work[place..])
}

/// Whether two operations have one name and one handle.
fn same_node(a: &str, b: &str) -> bool {
    a.split(['(', ' ']).next() == b.split(['(', ' ']).next()
        && a.rsplit('@').next() == b.rsplit('@').next()
}

/// Cuts an operation to `width`, keeping its start and the first word in which its twin differs.
fn around_change(work: &str, twin: Option<&str>, width: usize) -> String {
    let words = work.split(' ').collect_vec();
    let differs = |(own, other): (&&str, &str)| *own != other && !own.contains('%');
    let change = twin.and_then(|twin| words.iter().zip(twin.split(' ')).position(differs));
    match change.filter(|&change| change > 1 && work.chars().count() > width) {
        Some(change) => {
            let text = format!("{} … {}", words[0], words[change - 1..].join(" "));
            text.chars().take(width).collect()
        }
        None => elide(work, width),
    }
}
