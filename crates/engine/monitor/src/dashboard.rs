//! The dashboard's files, which are compiled into the binary as they are written.

macro_rules! files {
    ($($content_type:literal: $($name:literal)+;)+) => {
        &[$($(($name, $content_type, include_bytes!(concat!("../assets/", $name))),)+)+]
    };
}

const FILES: &[(&str, &str, &[u8])] = files! {
    "text/html; charset=utf-8": "index.html";
    "text/css; charset=utf-8": "style.css";
    "image/svg+xml": "icon.svg";
    "text/javascript; charset=utf-8":
        "api.js" "contents.js" "dom.js" "format.js" "graph.js" "ledger.js" "main.js" "paths.js" "plots.js" "problems.js" "summary.js";
};

/// The content type and bytes of the file at a request's path, such as `/`.
pub fn asset(path: &str) -> Option<(&'static str, &'static [u8])> {
    let wanted = if path == "/" { "index.html" } else { path.strip_prefix('/')? };
    FILES.iter().find(|(name, ..)| *name == wanted).map(|(_, content_type, bytes)| (*content_type, *bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_import_is_served_and_the_lint_files_are_not() {
        let texts = FILES.iter().map(|(.., bytes)| str::from_utf8(bytes).unwrap());
        let imports: Vec<_> = texts.flat_map(|text| text.split("from \".").skip(1)).collect();
        assert!(imports.len() > 10);
        for path in imports.iter().filter_map(|rest| rest.split('"').next()) {
            assert!(asset(path).is_some(), "{path}");
        }
        assert_eq!(asset("/package.json"), None);
    }
}
