//! Opens the agent's two sockets, apart from serving them, so that a taken port fails the start before a cgroup is
//! touched.

use std::net::TcpListener;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::{fs, io};

use nix::sys::stat::{Mode, fchmod};
use numapod_config::Config;
use numapod_service::{connections, http};
use socket2::{Domain, SockAddr, Socket, Type};

#[derive(Debug)]
pub(crate) struct Listeners {
    pub(super) http: TcpListener,
    pub(super) grpc: UnixListener,
}

/// Needs no async runtime. An error names the address and its configuration key.
pub(crate) fn bind(config: &Config) -> io::Result<Listeners> {
    let failed =
        |what: String, error: io::Error| io::Error::new(error.kind(), format!("cannot listen on {what}: {error}"));
    let (address, path) = (config.metrics_address, &config.paths.socket);
    Ok(Listeners {
        http: http::bind(address).map_err(|error| failed(format!("{address} (metricsAddress)"), error))?,
        grpc: bind_private(path).map_err(|error| failed(format!("{} (paths.socket)", path.display()), error))?,
    })
}

fn bind_private(path: &Path) -> io::Result<UnixListener> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    // A killed agent leaves its socket behind. Anything else at that path is not ours to remove, and fails the bind.
    let is_socket = fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket());
    if is_socket && UnixStream::connect(path).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
        fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    // Linux creates the file with the mode of the unbound socket, so it is never open to others, and the umask, which
    // all threads share, stays as it is.
    fchmod(&socket, Mode::S_IRUSR | Mode::S_IWUSR)?;
    connections::listen(socket, &SockAddr::unix(path)?).map(Into::into)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::publish::fixtures::config_in;

    #[test]
    fn the_socket_is_for_its_owner_alone() {
        let folder = tempfile::tempdir().unwrap();
        let config = config_in(&folder.path().join("not-yet-made"));
        let _listeners = bind(&config).unwrap();
        assert_eq!(fs::metadata(&config.paths.socket).unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_dead_agents_socket_is_replaced_and_a_live_ones_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let config = config_in(folder.path());
        let first = bind(&config).unwrap();
        let refusal = bind(&config).unwrap_err().to_string();
        assert!(refusal.contains("numapod.sock (paths.socket): Address already in use"), "{refusal}");
        drop(first);
        bind(&config).unwrap();
    }

    #[test]
    fn a_file_at_the_sockets_path_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let config = config_in(folder.path());
        fs::write(&config.paths.socket, "precious").unwrap();
        bind(&config).unwrap_err();
        assert_eq!(fs::read_to_string(&config.paths.socket).unwrap(), "precious");
    }

    #[test]
    fn a_taken_port_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let config = Config { metrics_address: taken.local_addr().unwrap(), ..config_in(folder.path()) };
        let refusal = bind(&config).unwrap_err().to_string();
        assert!(refusal.starts_with(&format!("cannot listen on {} (metricsAddress)", config.metrics_address)));
    }
}
