//! The manual's links lead somewhere, both in the repository and in rustdoc.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{BrokenLink, Event, LinkType, Options, Parser, Tag, TagEnd};
use regex::Regex;
use walkdir::{DirEntry, WalkDir};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// A crate's definitions for rustdoc. The first definition of a label wins, so they come before a page.
const DEFINITIONS: &str = "links.md";

#[test]
fn links_lead_somewhere_in_the_repository() {
    let mut faults = Vec::new();
    for page in files("md").filter(|page| !page.ends_with(DEFINITIONS)) {
        for link in links(&read(&page)).iter().filter(|link| !link.starts_with("https://")) {
            let (path, anchor) = split(link);
            let target = if path.is_empty() { page.clone() } else { page.with_file_name(path) };
            let has = |anchor: &str| anchors(&read(&target)).iter().any(|own| own == anchor);
            if !target.exists() || !anchor.is_none_or(has) {
                faults.push(format!("{}: {link} leads nowhere", page.display()));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// rustdoc itself checks a Rust path, but neither a file's name nor an anchor.
#[test]
fn links_lead_to_the_same_place_in_rustdoc() {
    let mut faults = Vec::new();
    for (page, definitions) in included_pages() {
        let text = read(&page);
        for (link, in_rustdoc) in links(&text).iter().zip(links(&(definitions + &text))) {
            let (path, anchor) = split(&in_rustdoc);
            let is_file = !path.starts_with("https://") && path.contains(['.', '/']);
            if is_file || (!path.is_empty() && anchor != split(link).1) {
                faults.push(format!("{}: {link} becomes {in_rustdoc}", page.display()));
            }
        }
    }
    let remedy = "Write these as [text][label]. Define the label in the page and in src/links.md";
    assert!(faults.is_empty(), "{remedy}:\n{}", faults.join("\n"));
}

#[test]
fn rustdoc_has_every_page() {
    let included = included_pages();
    let pages = Vec::from_iter(files("md").filter(|page| page.parent().unwrap().ends_with("docs")));
    assert!(!pages.is_empty(), "no page was found");
    for page in pages {
        let page = page.canonicalize().unwrap();
        let is_included = included.iter().any(|(included, _)| *included == page);
        assert!(is_included, "no module includes {}", page.display());
    }
}

/// Each page that rustdoc includes, with the definitions that the attribute before it includes.
fn included_pages() -> Vec<(PathBuf, String)> {
    let include = r#"#!?\[doc = include_str!\("([^"]+\.md)"\)\]"#;
    let attributes = Regex::new(&format!(r"(?:{include}\s*)?{include}")).unwrap();
    let mut pages = Vec::new();
    for source in files("rs") {
        for found in attributes.captures_iter(&read(&source)) {
            let definitions = found.get(1).map(|name| read(&source.with_file_name(name.as_str())));
            let page = source.with_file_name(&found[2]).canonicalize().unwrap();
            pages.push((page, definitions.unwrap_or_default()));
        }
    }
    pages
}

/// The targets of a page's links and images. An undefined `[text][label]` gives its label in brackets.
fn links(text: &str) -> Vec<String> {
    let undefined = |link: BrokenLink| {
        let target = format!("[{}]", link.reference);
        (link.link_type == LinkType::Reference).then(|| (target.into(), "".into()))
    };
    Parser::new_with_broken_link_callback(text, Options::ENABLE_TABLES, Some(undefined))
        .filter_map(|event| match event {
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                Some(dest_url.into_string())
            }
            _ => None,
        })
        .collect()
}

/// The anchors of a page's headings, as both GitHub and rustdoc make them.
fn anchors(text: &str) -> Vec<String> {
    let (mut anchors, mut heading) = (Vec::new(), String::new());
    for event in Parser::new(text) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(text) | Event::Code(text) => heading.push_str(&text),
            Event::End(TagEnd::Heading(_)) => {
                let mut anchor = heading.to_lowercase().replace(' ', "-");
                anchor.retain(|letter| letter.is_alphanumeric() || "-_".contains(letter));
                anchors.push(anchor);
            }
            _ => {}
        }
    }
    anchors
}

fn split(link: &str) -> (&str, Option<&str>) {
    link.split_once('#').map_or((link, None), |(path, anchor)| (path, Some(anchor)))
}

/// The project's own files that have this extension.
fn files(extension: &str) -> impl Iterator<Item = PathBuf> {
    let is_own = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || name == "target" || name == "third_party")
    };
    let entries = WalkDir::new(ROOT).into_iter().filter_entry(is_own);
    let paths = entries.map(|entry| entry.unwrap().into_path());
    paths.filter(move |path| path.extension().is_some_and(|own| own == extension))
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}
