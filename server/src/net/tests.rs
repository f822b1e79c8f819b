use std::cell::Cell;
use std::io::{ErrorKind, Write};
use std::net::{TcpListener, TcpStream};
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::{join, pending, ready};

use super::*;
use crate::security::tls::Tls;
use crate::security::tls::tests::Site;

/// A reader, and a plain socket that has already sent it `bytes`.
fn reader_of(bytes: &[u8]) -> (FrameReader, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    peer.write_all(bytes).unwrap();
    (adopt(listener.accept().unwrap().0).unwrap().0, peer)
}

#[test]
fn accepted_and_dialled_sockets_probe_a_silent_peer() {
    block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let (dialled, _) = connect(&Address { host: "127.0.0.1".into(), port }).await.unwrap();
        let (accepted, _) = adopt(listener.accept().unwrap().0).unwrap();
        for end in [dialled, accepted] {
            let socket = end.share_socket().unwrap().depart().tcp;
            assert!(sockopt::socket_keepalive(&socket).unwrap());
            assert_eq!(sockopt::tcp_keepidle(&socket).unwrap(), Duration::from_secs(30));
        }
    });
}

#[test]
fn frames_of_every_size_arrive_whole_and_in_order() {
    carry_frames_of_every_size(None);
}

#[test]
fn frames_of_every_size_arrive_whole_and_in_order_through_tls() {
    carry_frames_of_every_size(Some(&Site::new().internal(&[]).unwrap()));
}

fn carry_frames_of_every_size(tls: Option<&Tls>) {
    let mut random = fastrand::Rng::with_seed(1);
    let frames: Vec<Bytes> = (0..400)
        .map(|turn| {
            let mut frame = vec![0; random.usize(..1 << (turn % 23))];
            random.fill(&mut frame);
            frame.into()
        })
        .collect();
    block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let address = Address { host: "127.0.0.1".into(), port };
        let (mut caller, mut writer) = connect(&address).await.unwrap();
        let (mut reader, _) =
            adopt(Acceptor::new(listener).unwrap().next().await.unwrap()).unwrap();
        if let Some(tls) = tls {
            let dialling = caller.handshake(tls.dialling(&address).unwrap());
            let shown = join(dialling, reader.handshake(tls.accepting().unwrap())).await;
            assert!(matches!(shown, (Ok(Some(_)), Ok(Some(_)))));
        }
        drop(caller);
        let send = async {
            for frame in &frames {
                writer.push_copy(&(frame.len() as u32).to_be_bytes());
                writer.push(frame.clone());
            }
            writer.flush().await.unwrap();
            drop(writer);
        };
        let receive = async {
            for frame in &frames {
                assert!(reader.next(1 << 22).await.unwrap().as_ref() == Some(frame));
            }
            assert_eq!(reader.next(1 << 22).await.unwrap(), None);
        };
        join(send, receive).await;
    });
}

#[test]
fn an_oversized_frame_is_refused_before_its_body_arrives() {
    block_on(async {
        let (mut reader, _peer) = reader_of(b"\0\0\0\x01a\0\0\0\x09");
        assert_eq!(reader.next(8).await.unwrap().unwrap(), "a");
        assert_eq!(reader.next(8).await.unwrap_err().kind(), ErrorKind::InvalidData);
    });
}

#[test]
fn a_close_inside_a_frame_is_an_error() {
    block_on(async {
        let (mut reader, _) = reader_of(b"\0\0\0\x02a");
        assert_eq!(reader.next(8).await.unwrap_err().kind(), ErrorKind::UnexpectedEof);
    });
}

#[test]
fn a_reader_that_always_has_frames_lets_other_sockets_be_served() {
    block_on(async {
        let (mut busy, _peer) = reader_of(&[0; 4 * 2000]);
        busy.next(0).await.unwrap();
        let (mut quiet, mut peer) = reader_of(b"");
        let served = Rc::new(Cell::new(false));
        let flag = served.clone();
        let _task = spawn(async move { flag.set(quiet.next(0).await.is_ok()) });
        peer.write_all(&[0; 4]).unwrap();
        for _ in 1..2000 {
            busy.next(0).await.unwrap();
        }
        assert!(served.get());
    });
}

#[test]
fn sleeps_never_end_early_however_many_there_are() {
    block_on(async {
        let sleepers = (0..600).map(|turn| {
            spawn(async move {
                let (start, wait) = (Instant::now(), Duration::from_micros(turn * 20));
                sleep(wait).await;
                start.elapsed() >= wait
            })
        });
        assert!(futures::future::join_all(sleepers).await.into_iter().all(|waited| waited));
    });
}

#[test]
fn a_timeout_prefers_an_output_that_is_ready() {
    block_on(async {
        assert_eq!(timeout(Duration::ZERO, ready(1)).await, Some(1));
        assert_eq!(timeout(Duration::MAX, sleep(Duration::from_millis(1))).await, Some(()));
        assert_eq!(timeout(Duration::from_millis(1), pending::<()>()).await, None);
    });
}

#[test]
fn frames_survive_being_cut_at_every_byte() {
    let stream = b"\0\0\0\x02hi\0\0\0\0\0\0\0\x05there";
    block_on(async {
        for cut in 0..=stream.len() {
            let ((mut reader, mut peer), mut frames) = (reader_of(&stream[..cut]), Vec::new());
            while let Some(frame) = timeout(Duration::from_millis(2), reader.next(8)).await {
                frames.extend(frame.unwrap());
            }
            peer.write_all(&stream[cut..]).unwrap();
            while frames.len() < 3 {
                frames.extend(reader.next(8).await.unwrap());
            }
            assert_eq!(frames, [&b"hi"[..], b"", b"there"]);
            assert!(reader.is_empty());
        }
    });
}

#[test]
fn a_peek_leaves_all_but_the_read_ahead_in_the_socket() {
    block_on(async {
        let (mut reader, _peer) = reader_of(&[&9000_u32.to_be_bytes()[..], &[7; 9000]].concat());
        reader.limit_read_ahead(100);
        assert_eq!(reader.peek(9000).await.unwrap(), Some((9000, &[7; 96][..])));
        assert_eq!(reader.socket_info().unread_bytes(), 9000 - 96);
        assert_eq!(reader.body().await.unwrap(), [7; 9000][..]);
    });
}

#[test]
fn unsent_bytes_are_what_the_peer_has_no_room_for_and_asking_keeps_no_socket_open() {
    block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (reader, mut writer) = adopt(listener.accept().unwrap().0).unwrap();
        let socket = reader.socket_info();
        assert_eq!(socket.unsent_bytes(), 0);
        writer.push(vec![0; 64 << 20].into());
        assert!(timeout(Duration::ZERO, writer.flush()).await.is_none());
        assert!(socket.unsent_bytes() > 0);
        drop((reader, writer));
        assert!(
            socket.unsent_bytes() == 0
                && std::io::copy(&mut peer, &mut std::io::sink()).unwrap() > 0
        );
    });
}

#[test]
fn a_short_sleep_ends_while_a_longer_one_that_began_first_goes_on() {
    block_on(async {
        let mut long = sleep(Duration::from_secs(3600));
        assert!(futures::poll!(&mut long).is_pending());
        yield_to_reactor().await;
        let (began, short) = (std::time::Instant::now(), Duration::from_millis(5));
        assert_eq!(timeout(short, long).await, None);
        assert!(began.elapsed() >= short);
    });
}
