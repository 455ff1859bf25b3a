//! The metrics port is open to the whole cluster.

use std::io::Read;
use std::net::TcpStream;
use std::time::Duration;

use crate::stage::Stage;

#[test]
fn idle_connections_give_way_to_a_scrape_and_are_closed_in_time() {
    let stage = Stage::empty();
    let replica = stage.start();
    let idle: Vec<_> = (0..32).map(|_| TcpStream::connect(replica.address).unwrap()).collect();
    assert!(replica.metrics().contains("numapod_controller_leader"));
    let closes_within = |mut stream: &TcpStream, seconds| {
        stream.set_read_timeout(Some(Duration::from_secs(seconds))).unwrap();
        stream.read(&mut [0]).is_ok_and(|count| count == 0)
    };
    assert!(closes_within(&idle[0], 5), "the oldest made room");
    assert!(closes_within(&idle[1], 60), "the others have a deadline");
}
