//! Paths and URLs as object stores, and a way to call them from synchronous code.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path as ObjectPath;
use object_store::prefix::PrefixStore;
use object_store::{BackoffConfig, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::{Builder, Runtime};

use crate::options::Variables;

/// Without credentials object_store asks the machine's metadata service, which off the cloud hangs
/// for minutes. So that has to be asked for.
const INSTANCE_CREDENTIALS: &str = "SAMESTREAM_INSTANCE_CREDENTIALS";

struct Cloud {
    schemes: &'static [&'static str],
    prefix: &'static str,
    /// The sets of variables, less the prefix, that each suffice to sign in. The first is the usual.
    credentials: &'static [&'static [&'static str]],
}

const CLOUDS: [Cloud; 3] = [
    Cloud {
        schemes: &["s3", "s3a"],
        prefix: "AWS_",
        credentials: &[
            &["ACCESS_KEY_ID", "SECRET_ACCESS_KEY"],
            &["WEB_IDENTITY_TOKEN_FILE", "ROLE_ARN"],
            &["CONTAINER_CREDENTIALS_RELATIVE_URI"],
            &["CONTAINER_CREDENTIALS_FULL_URI", "CONTAINER_AUTHORIZATION_TOKEN_FILE"],
            &["SKIP_SIGNATURE=true"],
        ],
    },
    Cloud {
        schemes: &["gs"],
        prefix: "GOOGLE_",
        credentials: &[
            &["APPLICATION_CREDENTIALS"],
            &["SERVICE_ACCOUNT"],
            &["SERVICE_ACCOUNT_KEY"],
            &["BEARER_TOKEN"],
            &["SKIP_SIGNATURE=true"],
        ],
    },
    Cloud {
        schemes: &["az", "abfs", "abfss"],
        prefix: "AZURE_",
        credentials: &[
            &["STORAGE_ACCOUNT_KEY"],
            &["STORAGE_SAS_KEY"],
            &["STORAGE_SAS_TOKEN"],
            &["STORAGE_TOKEN"],
            &["CLIENT_ID", "TENANT_ID", "CLIENT_SECRET"],
            &["CLIENT_ID", "TENANT_ID", "FEDERATED_TOKEN_FILE"],
            &["USE_AZURE_CLI=true"],
            &["SKIP_SIGNATURE=true"],
        ],
    },
];

impl Cloud {
    /// The store's options, from the variables that are its own.
    fn options(&self, variables: &Variables) -> Result<Vec<(String, String)>> {
        let own = variables.0.iter().filter(|(name, value)| name.starts_with(self.prefix) && !value.is_empty());
        let mut options: Vec<_> = own.map(|(name, value)| (name.clone(), value.clone())).collect();
        let is_set = |wanted: &&str| {
            let (wanted, required) = wanted.split_once('=').map_or((*wanted, None), |(name, to)| (name, Some(to)));
            let fits = |value: &str| required.is_none_or(|required| value == required);
            options.iter().any(|(name, value)| name[self.prefix.len()..] == *wanted && fits(value))
        };
        ensure!(
            self.credentials.iter().any(|names| names.iter().all(is_set))
                || variables.get(INSTANCE_CREDENTIALS) == Ok("true"),
            "there are no credentials: set {prefix}{}, or {INSTANCE_CREDENTIALS}=true for the machine's own, \
             or {prefix}SKIP_SIGNATURE=true for public data",
            self.credentials[0].join(&format!(" and {}", self.prefix)),
            prefix = self.prefix
        );
        let is_address = |name: &str| name.contains("ENDPOINT") || name.ends_with("BASE_URL");
        if options.iter().any(|(name, value)| is_address(name) && value.starts_with("http://")) {
            options.insert(0, ("allow_http".into(), "true".into()));
        }
        Ok(options)
    }

    /// As `object_store::parse_url_opts`, which takes no rule for retries.
    fn open(&self, url: &str, variables: &Variables, retry: RetryConfig) -> Result<Arc<dyn ObjectStore>> {
        let options = self.options(variables)?;
        macro_rules! build {
            ($builder:ty) => {{
                let known = options.iter().filter_map(|(key, value)| Some((key.to_lowercase().parse().ok()?, value)));
                let builder = <$builder>::new().with_url(url).with_retry(retry);
                Arc::new(known.fold(builder, |builder, (key, value)| builder.with_config(key, value)).build()?)
            }};
        }
        Ok(match self.prefix {
            "AWS_" => build!(AmazonS3Builder),
            "GOOGLE_" => build!(GoogleCloudStorageBuilder),
            _ => build!(MicrosoftAzureBuilder),
        })
    }
}

pub fn is_url(text: &str) -> bool {
    text.split_once("://").is_some_and(|(scheme, _)| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

/// A file or folder, here or in an object store. It need not exist.
#[derive(Clone)]
pub struct Location {
    /// The whole bucket or file system. Local writes are synced.
    pub store: Arc<dyn ObjectStore>,
    pub path: ObjectPath,
    /// As the user wrote it.
    text: String,
    is_local: bool,
}

impl Location {
    /// Makes no request. Addresses and credentials come from `variables`, and are never shown.
    pub fn parse(text: &str, variables: &Variables) -> Result<Self> {
        Self::with_retries(text, variables, RetryConfig::default())
    }

    /// For a live job, which should outlive an outage. Its requests are repeated for three minutes,
    /// where others give up within seconds. Their signatures allow little more.
    pub fn patient(text: &str, variables: &Variables) -> Result<Self> {
        let (init_backoff, max_backoff) = (Duration::from_millis(250), Duration::from_secs(5));
        let backoff = BackoffConfig { init_backoff, max_backoff, base: 3.0 };
        Self::with_retries(
            text,
            variables,
            RetryConfig { backoff, max_retries: 1000, retry_timeout: Duration::from_mins(3) },
        )
    }

    /// A folder in a store of the caller's own.
    pub fn within(store: Arc<dyn ObjectStore>, path: &str) -> Result<Self> {
        Ok(Self { store, path: ObjectPath::parse(path)?, text: path.into(), is_local: false })
    }

    fn with_retries(text: &str, variables: &Variables, retry: RetryConfig) -> Result<Self> {
        let text = text.strip_prefix("file://").unwrap_or(text);
        let Some((scheme, rest)) = text.split_once("://").filter(|_| is_url(text)) else {
            return Self::on_disk(text).with_context(|| format!("cannot use the path {text}"));
        };
        let Some(cloud) = CLOUDS.iter().find(|cloud| cloud.schemes.contains(&scheme)) else {
            bail!("{scheme}:// is not an object store: use s3://, gs://, az://, abfss:// or a local path");
        };
        // The path is no part of a real URL: `?` is a wildcard and `%` is itself.
        let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
        ensure!(
            !bucket.contains([':', '?']),
            "a {scheme}:// URL holds no credentials or port: set them in {}… variables",
            cloud.prefix
        );
        let open = || {
            let store = cloud.open(&format!("{scheme}://{bucket}"), variables, retry)?;
            anyhow::Ok(Self { text: text.into(), ..Self::within(store, path)? })
        };
        open().with_context(|| format!("cannot use {text}"))
    }

    fn on_disk(text: &str) -> Result<Self> {
        // An object's path holds no `..`.
        let absolute = std::path::absolute(text)?;
        let resolve = |part: &Path| Some(part.canonicalize().ok()?.join(absolute.strip_prefix(part).ok()?));
        let resolved: PathBuf = absolute.ancestors().find_map(resolve).context("no part of it exists")?;
        let store = Arc::new(LocalFileSystem::new().with_fsync(true));
        Ok(Self { store, path: ObjectPath::from_absolute_path(resolved)?, text: text.into(), is_local: true })
    }

    pub fn local(&self) -> Option<&Path> {
        self.is_local.then(|| Path::new(&self.text))
    }

    /// `relative` may hold `/`, and is taken as it is, with no escaping.
    pub fn join(&self, relative: &str) -> Result<Self> {
        let path = self.path.parts().chain(ObjectPath::parse(relative)?.parts()).collect();
        Ok(Self { path, text: format!("{}/{relative}", self.text.trim_end_matches('/')), ..self.clone() })
    }

    /// Text that means the same from any working directory.
    pub fn absolute(&self) -> Result<String> {
        let Some(path) = self.local() else { return Ok(self.text.clone()) };
        Ok(std::path::absolute(path)?.to_str().context("the working directory's name is not UTF-8")?.to_owned())
    }

    /// Whether a file or object has this name.
    pub fn exists(&self) -> Result<bool> {
        match block_on(self.store.head(&self.path)) {
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            other => Ok(other.map(|_| true)?),
        }
    }

    /// Removes files of its store, unless they are gone already.
    pub fn remove(&self, paths: impl IntoIterator<Item = ObjectPath>) -> Result<()> {
        let paths = stream::iter(paths.into_iter().map(Ok).collect::<Vec<_>>());
        let removed = self.store.delete_stream(paths.boxed());
        let failures =
            removed.filter(|path| std::future::ready(!matches!(path, Err(object_store::Error::NotFound { .. }))));
        Ok(block_on(failures.try_for_each(|_| async { Ok(()) }))?)
    }

    /// A store whose root is this folder.
    pub fn rooted(&self) -> Arc<dyn ObjectStore> {
        Arc::new(PrefixStore::new(self.store.clone(), self.path.clone()))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

/// Where requests to object stores run. Its threads start at the first use.
pub fn runtime() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(8);
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(threads).thread_name("storage").enable_all().build().expect("cannot start threads")
    });
    &RUNTIME
}

/// Waits for a request, on any thread but the runtime's own.
pub fn block_on<T>(request: impl Future<Output = T>) -> T {
    runtime().block_on(request)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(pairs: &[(&str, &str)]) -> Variables {
        Variables(pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect())
    }

    #[test]
    fn partial_credentials_are_refused_before_any_store_is_made() {
        let partial = variables(&[
            ("AWS_ROLE_ARN", "role"),
            ("AWS_SKIP_SIGNATURE", "false"),
            ("GOOGLE_BEARER_TOKEN", ""),
            ("AZURE_CLIENT_ID", "id"),
        ]);
        for cloud in &CLOUDS {
            assert!(cloud.options(&partial).unwrap_err().to_string().contains("there are no credentials"));
        }
    }

    #[test]
    fn a_url_keeps_its_wildcards_and_never_shows_a_password() {
        let keys = variables(&[
            ("AWS_ACCESS_KEY_ID", "key"),
            ("AWS_SECRET_ACCESS_KEY", "secret"),
            ("AWS_ENDPOINT_URL", "http://127.0.0.1:1"),
        ]);
        let location = Location::parse("s3://lake/a%20b/", &keys).unwrap().join("dt=1/p?.csv").unwrap();
        assert_eq!(location.path.as_ref(), "a%20b/dt=1/p?.csv");
        assert_eq!(location.to_string(), "s3://lake/a%20b/dt=1/p?.csv");
        let error = Location::parse("s3://key:hunter2@lake/a", &keys).err().unwrap();
        assert!(!format!("{error:#}").contains("hunter2"));
    }
}
