//! Finds a message's descriptor in `.proto` files, a descriptor set or a registry.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use prost::encoding::encode_varint;
use prost_reflect::{DescriptorPool, FileDescriptor, MessageDescriptor};
use protox::Compiler;
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver, IncludeFileResolver};

use super::wire::{Reader, unzigzag, zigzag};
use crate::format::registry::{Reference, Registry, Resolved, Schema};
use crate::format::{RecordFormat, confluent};

pub const OPTIONS: &[&str] = &["schema", "import-path", "message", "message-class-name"];
const DEEPEST: usize = 32;
const DEEPEST_SOURCE: usize = 100;
const ROOT: &str = "schema.proto";

/// Registries hold no copy of these, since Confluent's own clients bring them along.
const BUILT_IN: [(&str, &str); 6] = [
    (
        "confluent/meta.proto",
        "package confluent; import 'google/protobuf/descriptor.proto';
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }",
    ),
    (
        "confluent/type/decimal.proto",
        "package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    ("google/type/date.proto", "package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
    ("google/type/latlng.proto", "package google.type; message LatLng { double latitude = 1; double longitude = 2; }"),
    (
        "google/type/money.proto",
        "package google.type; message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    (
        "google/type/timeofday.proto",
        "package google.type; message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
];

/// Files by name: source text, or a descriptor in base64, as registries give either.
struct Texts(BTreeMap<String, String>);

impl FileResolver for Texts {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let text = self.0.get(name).ok_or_else(|| protox::Error::file_not_found(name))?;
        let Ok(bytes) = BASE64_STANDARD.decode(text) else { return parse(name, text) };
        let mut file: prost_reflect::prost_types::FileDescriptorProto =
            prost::Message::decode(&bytes[..]).map_err(protox::Error::new)?;
        file.name = Some(name.to_owned());
        Ok(File::from_file_descriptor_proto(file))
    }
}

/// A folder that imports are looked for in.
struct Folder(PathBuf);

impl FileResolver for Folder {
    fn resolve_path(&self, path: &Path) -> Option<String> {
        IncludeFileResolver::new(self.0.clone()).resolve_path(path)
    }

    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        match std::fs::read_to_string(self.0.join(name)) {
            Ok(text) => parse(name, &text),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(protox::Error::file_not_found(name)),
            Err(error) => Err(protox::Error::new(format!("cannot read {name}: {error}"))),
        }
    }
}

/// protox's parser recurses with no limit.
fn parse(name: &str, text: &str) -> Result<File, protox::Error> {
    let mut depth = 0usize;
    for byte in text.bytes() {
        depth = (depth + usize::from(byte == b'{')).saturating_sub(usize::from(byte == b'}'));
        if depth > DEEPEST_SOURCE {
            return Err(protox::Error::new(format!("{name} is nested over {DEEPEST_SOURCE} deep")));
        }
    }
    File::from_source(name, text).map_err(|error| match text.lines().any(|line| line.starts_with("edition")) {
        true => protox::Error::new(format!("{name} is in a Protobuf edition, and only proto2 and proto3 are read")),
        false => error,
    })
}

fn compile(mut files: ChainFileResolver, root: &Path) -> Result<FileDescriptor> {
    files.add(GoogleFileResolver::new());
    files.add(Texts(BUILT_IN.map(|(name, body)| (name.to_owned(), format!("syntax = 'proto3'; {body}"))).into()));
    let mut compiler = Compiler::with_file_resolver(files);
    // Only the debug form has the file and the line.
    compiler.open_file(root).map_err(|error| anyhow!("{error:?}"))?;
    compiler.descriptor_pool().files().last().context("the schema is empty")
}

pub fn compile_text(text: &str, references: &BTreeMap<String, String>) -> Result<FileDescriptor> {
    let mut files = ChainFileResolver::new();
    files.add(Texts(references.clone().into_iter().chain([(ROOT.to_owned(), text.to_owned())]).collect()));
    compile(files, Path::new(ROOT))
}

/// The message of the file that the options name.
pub fn declared_message(format: &RecordFormat) -> Result<MessageDescriptor> {
    let path = PathBuf::from(format.options.required(&format.option("schema"))?);
    let bytes = std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let file = if path.extension().is_some_and(|extension| extension == "proto") {
        let (path, mut files) = (std::path::absolute(&path)?, ChainFileResolver::new());
        let listed = format.options.text(&format.option("import-path"))?.unwrap_or_default();
        for folder in listed.split(';').filter(|folder| !folder.is_empty()).map(Path::new).chain(path.parent()) {
            files.add(Folder(std::path::absolute(folder)?));
        }
        compile(files, &path)?
    } else {
        let unusable = || format!("{} is no .proto, and no descriptor set with its imports", path.display());
        DescriptorPool::decode(&bytes[..]).with_context(unusable)?.files().last().with_context(unusable)?
    };
    choose(format, &file)
}

/// The message of a registry's schema that the options name.
pub fn named_message(format: &RecordFormat, schema: &Resolved) -> Result<MessageDescriptor> {
    choose(format, &compile_text(&schema.text, &schema.references)?)
}

/// Flink's option holds a Java class, whose last part is the message's own name.
fn last_part(class: &str) -> &str {
    class.rsplit(['.', '$']).next().unwrap_or(class)
}

fn message_option(format: &RecordFormat) -> String {
    format.option(if format.has("message-class-name") { "message-class-name" } else { "message" })
}

fn choose(format: &RecordFormat, file: &FileDescriptor) -> Result<MessageDescriptor> {
    let (key, pool) = (message_option(format), file.parent_pool());
    let found = match format.options.text(&key)? {
        None => file.messages().exactly_one().ok(),
        Some(class) => pool
            .get_message_by_name(&class)
            .or_else(|| pool.all_messages().filter(|message| message.name() == last_part(&class)).exactly_one().ok()),
    };
    let names = file.messages().map(|message| format!("'{}'", message.full_name())).join(", ");
    Ok(found.ok_or_else(|| format.options.error(&key, format!("set '{key}' to one of {names}")))?)
}

/// Passes a message's place in its file: an index for each level of nesting.
pub fn read_indexes(bytes: &mut &[u8]) -> Option<Vec<usize>> {
    let mut reader = Reader(bytes);
    let mut next = || usize::try_from(unzigzag(reader.varint().ok()?)).ok();
    let indexes = match next().filter(|&count| count <= DEEPEST)? {
        0 => vec![0],
        count => (0..count).map(|_| next()).collect::<Option<_>>()?,
    };
    *bytes = reader.0;
    Some(indexes)
}

/// Among nested messages, Java's serialiser does not count the ones that maps make, and others do.
pub fn indexed_message(format: &RecordFormat, schema: &Resolved, indexes: &[usize]) -> Result<MessageDescriptor> {
    let file = compile_text(&schema.text, &schema.references)?;
    let walk = |counts_maps: bool| {
        let child = |parent: MessageDescriptor, &index: &usize| {
            parent.child_messages().filter(|child| counts_maps || !child.is_map_entry()).nth(index)
        };
        indexes[1..].iter().try_fold(file.messages().nth(indexes[0])?, child).filter(|found| !found.is_map_entry())
    };
    match (walk(true), walk(false)) {
        (Some(one), Some(other)) if one != other => {
            let key = message_option(format);
            let class = format.options.text(&key)?.unwrap_or_default();
            let help = format!("its message is `{}` or `{}`: set '{key}'", one.name(), other.name());
            [one, other].into_iter().find(|message| message.name() == last_part(&class)).context(help)
        }
        (Some(only), _) | (_, Some(only)) => Ok(only),
        (None, None) => bail!("it has no message at {indexes:?}"),
    }
}

/// Registers the message's file, after its imports. Returns what its records start with.
pub fn register(registry: &Registry, subject: &str, message: &MessageDescriptor) -> Result<Vec<u8>> {
    let mut prefix = confluent::prefix(register_file(registry, subject, &message.parent_file(), 0)?.0);
    let indexes = message.path().iter().skip(1).step_by(2).map(|&index| i64::from(index)).collect_vec();
    let numbers = if indexes == [0] { indexes } else { [vec![indexes.len() as i64], indexes].concat() };
    numbers.into_iter().for_each(|number| encode_varint(zigzag(number), &mut prefix));
    Ok(prefix)
}

fn register_file(registry: &Registry, subject: &str, file: &FileDescriptor, depth: usize) -> Result<(u32, i64)> {
    ensure!(depth <= DEEPEST, "imports may be at most {DEEPEST} deep");
    let mut references = Vec::new();
    for import in file.dependencies() {
        let name = import.name();
        if !["google/protobuf/", "google/type/", "confluent/"].iter().any(|known| name.starts_with(known)) {
            let (_, version) = register_file(registry, name, &import, depth + 1)?;
            references.push(Reference { name: name.to_owned(), subject: name.to_owned(), version });
        }
    }
    let mut descriptor = file.file_descriptor_proto().clone();
    descriptor.source_code_info = None;
    let text = BASE64_STANDARD.encode(prost::Message::encode_to_vec(&descriptor));
    registry.register(subject, &Schema { kind: "PROTOBUF".into(), text, references })
}
