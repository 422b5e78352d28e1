//! Creates an object only if it is absent, which is how two processes on one state find each other out.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode};

pub(crate) const TAKEN_OVER: &str = "another process is running on this state";
const ATTEMPTS: usize = 3;
/// After a longer time the store's client has tried often enough by itself.
const RETRIES_END: Duration = Duration::from_secs(60);

/// Fails if the object is there with other contents. The store's client does not repeat such a request
/// if its connection breaks, since it might meet its own first attempt. Here that does no harm.
pub async fn create_once(objects: &dyn ObjectStore, path: &Path, bytes: &[u8]) -> Result<()> {
    let (began, mut attempts) = (Instant::now(), 0);
    loop {
        attempts += 1;
        match objects.put_opts(path, bytes.to_vec().into(), PutMode::Create.into()).await {
            Ok(_) => return Ok(()),
            Err(Error::Generic { .. }) if attempts < ATTEMPTS && began.elapsed() < RETRIES_END => {}
            Err(Error::AlreadyExists { .. }) => break,
            Err(error) => return Err(error.into()),
        }
    }
    let is_own = match objects.get(path).await {
        Err(Error::NotFound { .. }) => false,
        found => found?.bytes().await? == bytes,
    };
    ensure!(is_own, TAKEN_OVER);
    Ok(())
}
