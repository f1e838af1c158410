//! Writes a file so that a crash leaves either the old one or the new one.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

/// The file, and any folder made for it, are readable by their owner alone.
pub fn replace(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    // One name for the draft, so that a killed process leaves at most one behind. The lock keeps
    // two writers from writing into each other's.
    let lock = File::open(folder)?;
    lock.lock()?;
    let draft = path.with_extension("draft");
    _ = fs::remove_file(&draft);
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    let written =
        write(&mut file).and_then(|()| file.sync_all()).and_then(|()| fs::rename(&draft, path));
    if written.is_err() {
        _ = fs::remove_file(&draft);
    }
    written.and_then(|()| lock.sync_all())
}

/// Takes a data folder for as long as the result lives. It gives `None` if the folder can't be written
/// to, since nothing can be overwritten there either.
pub fn claim(folder: &Path) -> io::Result<Option<File>> {
    let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
    let open = |()| File::options().append(true).create(true).mode(0o600).open(folder.join("lock"));
    let Ok(file) = made.and_then(open) else { return Ok(None) };
    // A process that was killed a moment ago may not have let go yet.
    for _ in 0..20 {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(50)),
            _ => return Ok(Some(file)),
        }
    }
    let folder = folder.display();
    Err(io::Error::other(format!(
        "data_dir: another sidecar is using {folder}; give each its own folder"
    )))
}

/// Keeps file work off the threads that serve.
pub async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
