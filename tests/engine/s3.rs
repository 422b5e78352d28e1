//! A real S3 server from `scripts/s3`, with one bucket: `s3://test`.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use futures::TryStreamExt;
use itertools::Itertools;
use object_store::ObjectStoreExt;
use samestream::Variables;
use samestream_connectors::storage::{Location, block_on};

use crate::support::Folder;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/s3");

/// Stops the server once its input closes, which happens however the tests end.
const KEEPER: &str = r#""$0" stop "$1" && "$0" start "$1" && read -r _; "$0" stop "$1""#;

/// Tests share it, so each keeps to a prefix of its own.
pub static S3: LazyLock<Server> = LazyLock::new(|| Server::start("19792"));

pub struct Server {
    /// The loopback endpoint and static credentials.
    pub variables: Variables,
    port: &'static str,
    _keeper: Child,
}

impl Server {
    /// For the one test that pauses it.
    pub fn private() -> Self {
        Self::start("19794")
    }

    pub fn command(&self, command: &str) {
        let output = Command::new(SCRIPT).args([command, self.port]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn start(port: &'static str) -> Self {
        let mut keeper = Command::new("flock")
            .arg("--close")
            .arg(std::env::temp_dir().join(format!("samestream-tests-{port}.lock")))
            .args(["sh", "-c", KEEPER, SCRIPT, port])
            // Out of reach of Ctrl-C, so that it lives to clean up.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let line = BufReader::new(keeper.stdout.take().unwrap()).lines().next().expect("no S3 server started").unwrap();
        let pairs = line.split(' ').filter_map(|pair| pair.split_once('='));
        Self {
            variables: Variables(pairs.map(|(name, value)| (name.into(), value.into())).collect()),
            port,
            _keeper: keeper,
        }
    }

    /// `arguments` for the binary, and the `--var`s that reach this server.
    pub fn with(&self, arguments: &str) -> String {
        let variables = self.variables.0.iter().map(|(name, value)| format!("--var {name}={value}")).join(" ");
        format!("{arguments} {variables}")
    }

    pub fn location(&self, url: &str) -> Location {
        Location::parse(url, &self.variables).unwrap()
    }

    pub fn put(&self, url: &str, contents: impl AsRef<[u8]>) {
        let location = self.location(url);
        block_on(location.store.put(&location.path, contents.as_ref().to_vec().into())).unwrap();
    }

    /// Copies every object under `url` into the folder's `name`.
    pub fn download(&self, url: &str, folder: &Folder, name: &str) {
        let store = self.location(url).rooted();
        for object in block_on(store.list(None).try_collect::<Vec<_>>()).unwrap() {
            let contents = block_on(async { store.get(&object.location).await?.bytes().await }).unwrap();
            folder.write(&format!("{name}/{}", object.location), contents);
        }
    }
}

#[test]
fn a_url_and_a_path_both_refuse_to_create_an_object_twice() {
    let folder = Folder::new();
    let local = Location::parse(&folder.path("new/folder").to_string_lossy(), &Variables::default()).unwrap();
    for location in [local, S3.location("s3://test/twice")] {
        let (store, path) = (location.rooted(), "a/b".into());
        let create = |text: &'static str| {
            block_on(store.put_opts(&path, text.into(), object_store::PutMode::Create.into())).is_ok()
        };
        assert!(create("first") && !create("second"), "{location}");
    }
    S3.put("s3://test/twice/c", "third");
    S3.download("s3://test/twice", &folder, "copy");
    for (name, text) in [("new/folder/a/b", "first"), ("copy/a/b", "first"), ("copy/c", "third")] {
        assert_eq!(std::fs::read_to_string(folder.path(name)).unwrap(), text);
    }
}
