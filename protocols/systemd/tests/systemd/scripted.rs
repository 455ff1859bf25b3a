//! A container's cgroup made of ordinary files, a private `dbus-daemon`, and on it a stand-in for systemd that resets
//! those files from its properties, as the real one does.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::StreamExt;
use numapod_cgroupv2::{CgroupId, Setting, Tree};
use numapod_systemd::{Bus, Error, set_unit};
use tempfile::TempDir;
use zbus::connection::Builder;
use zbus::message::Type;
use zbus::{Connection, Message, MessageStream, OwnedVariant, Variant};

const SCOPE: &str = "kubepods.slice/kubepods-poda_1.slice/cri-containerd-c1.scope";
const OBJECT: &str = "/org/freedesktop/systemd1/unit/cri_2dcontainerd_2dc1_2escope";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value {
    Number(u64),
    Bytes(Vec<u8>),
}

pub(crate) type Properties = Vec<(String, Value)>;

#[derive(Default)]
pub(crate) struct Script {
    pub properties: BTreeMap<String, Value>,
    pub calls: Vec<Properties>,
    /// What another client sets just before the next call is taken.
    pub overtaking: Properties,
    pub error: Option<&'static str>,
    pub is_silent: bool,
    pub lowest_memory_max: Option<u64>,
}

pub(crate) struct Host {
    folder: TempDir,
    daemon: Child,
    script: Arc<Mutex<Script>>,
}

impl Host {
    pub(crate) async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (socket, config) = (folder.path().join("bus"), folder.path().join("bus.conf"));
        let policy = r#"<allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>"#;
        let listen = format!("<listen>unix:path={}</listen>", socket.display());
        fs::write(&config, format!(r#"<busconfig>{listen}<policy context="default">{policy}</policy></busconfig>"#))
            .unwrap();
        let mut daemon = Command::new("dbus-daemon")
            .args(["--nofork", "--print-address", "--config-file"])
            .arg(config)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .expect("these tests need dbus-daemon, from the Debian package of that name");
        let address = daemon.stdout.take().unwrap();
        let host = Self { folder, daemon, script: Arc::default() };
        BufReader::new(address).read_line(&mut String::new()).unwrap();

        fs::write(host.folder.path().join("cgroup.controllers"), "").unwrap();
        fs::create_dir_all(host.scope()).unwrap();
        host.set("memory.current", "4096");
        host.set("cpu.max", "max 100000");
        host.script().properties.extend([("CPUWeight", 59), ("MemoryMax", 1 << 30)].map(number));
        apply(&host.scope(), &mut host.script());
        let stream = UnixStream::connect(socket).unwrap();
        let bus = Builder::unix_stream(stream).name("org.freedesktop.systemd1").build().await.unwrap();
        tokio::spawn(serve(MessageStream::from(&bus), bus, host.scope(), host.script.clone()));
        host
    }

    fn scope(&self) -> PathBuf {
        self.folder.path().join(SCOPE)
    }

    pub(crate) fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap()
    }

    pub(crate) fn set(&self, file: &str, text: &str) {
        fs::write(self.scope().join(file), format!("{text}\n")).unwrap();
    }

    pub(crate) fn get(&self, file: &str) -> String {
        fs::read_to_string(self.scope().join(file)).unwrap().trim_end().to_owned()
    }

    pub(crate) async fn call(&self, settings: &[Setting], time_limit: Duration) -> Result<Vec<Setting>, Error> {
        let tree = Tree::open(self.folder.path(), self.folder.path()).unwrap();
        let bus = Bus::connect(&self.folder.path().join("bus"), time_limit).await?;
        set_unit(&bus, &tree, &CgroupId::Container("a-1".into(), "c1".into()), settings.to_vec()).await
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.daemon.kill().unwrap();
        self.daemon.wait().unwrap();
    }
}

pub(crate) fn number((name, number): (&str, u64)) -> (String, Value) {
    (name.into(), Value::Number(number))
}

fn apply(scope: &std::path::Path, script: &mut Script) {
    let [Value::Number(weight), Value::Number(memory)] =
        ["CPUWeight", "MemoryMax"].map(|name| script.properties[name].clone())
    else {
        panic!("both are numbers");
    };
    script.lowest_memory_max = Some(script.lowest_memory_max.map_or(memory, |lowest| lowest.min(memory)));
    for (file, text) in [("cpu.weight", weight), ("memory.max", memory), ("memory.oom.group", 0), ("pids.max", 100)] {
        fs::write(scope.join(file), format!("{text}\n")).unwrap();
    }
}

async fn serve(mut messages: MessageStream, bus: Connection, scope: PathBuf, script: Arc<Mutex<Script>>) {
    while let Some(Ok(message)) = messages.next().await {
        if message.message_type() == Type::MethodCall {
            let reply = answer(&message, &scope, &mut script.lock().unwrap());
            if let Some(reply) = reply {
                let _client_has_gone = bus.send(&reply).await;
            }
        }
    }
}

fn answer(message: &Message, scope: &std::path::Path, script: &mut Script) -> Option<Message> {
    let header = message.header();
    let reply = match (header.member().unwrap().as_str(), script.error) {
        _ if script.is_silent => return None,
        ("Ping", _) => Message::method_return(&header).build(&()),
        (_, Some(error)) => Message::error(&header, error).build(&"scripted"),
        ("GetAll", _) => {
            assert_eq!(header.path().unwrap().as_str(), OBJECT);
            let variant = |value: &Value| match value {
                Value::Number(number) => Variant::from(*number),
                Value::Bytes(bytes) => Variant::from([bytes.as_slice(), &[0; 3]].concat()),
            };
            let all: HashMap<_, _> = script.properties.iter().map(|(name, value)| (name, variant(value))).collect();
            Message::method_return(&header).build(&all)
        }
        _ => {
            let set = decode(message);
            script.properties.extend(std::mem::take(&mut script.overtaking).into_iter().chain(set.clone()));
            script.calls.push(set);
            apply(scope, script);
            Message::method_return(&header).build(&())
        }
    };
    Some(reply.unwrap())
}

fn decode(message: &Message) -> Properties {
    let (unit, is_runtime, properties): (String, bool, Vec<(String, OwnedVariant)>) =
        message.body().deserialize().unwrap();
    assert!(SCOPE.ends_with(&unit));
    assert!(is_runtime, "a property must not outlast a reboot");
    let value = |variant: OwnedVariant| match u64::try_from(&variant) {
        Ok(number) => Value::Number(number),
        Err(_) => Value::Bytes(variant.try_into().unwrap()),
    };
    properties.into_iter().map(|(name, variant)| (name, value(variant))).collect()
}
