//! The files of the web console. A release build holds them; a debug build reads `site/`, so a change needs only a reload.

use std::borrow::Cow;

#[derive(rust_embed::Embed)]
#[folder = "site"]
struct Site;

pub struct File {
    pub content_type: &'static str,
    pub bytes: Cow<'static, [u8]>,
}

pub fn file(path: &str) -> Option<File> {
    let content_type = match path.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => return None,
    };
    Some(File { content_type, bytes: Site::get(path)?.data })
}
