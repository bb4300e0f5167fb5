//! The bytes that programs already built depend on, and the rules by which they may grow.

use mlx4_abi::ioctl::counters::GetCounters;
use mlx4_abi::ioctl::dump::Dump;
use mlx4_abi::ioctl::mad::{Bind, LocalMad, Receive, SendMad};
use mlx4_abi::ioctl::message::{self, Reply};
use mlx4_abi::ioctl::socket::{self, Call};
use mlx4_abi::ioctl::status::{Explain, GetStatus};
use mlx4_abi::ioctl::trace::{Attach, Filter, Read, SetFlags};
use mlx4_abi::ioctl::{Error, Request};

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// The table in the manual is the contract: each row gives a code and three sizes.
#[test]
fn codes_and_sizes_are_the_documented_ones() {
    fn row<R: Request>() -> String {
        let name = std::any::type_name::<R>().rsplit("::").next().unwrap();
        let sizes = [size_of::<R>(), size_of::<R::Reply>(), size_of::<R::Item>()];
        format!(
            "| `{name}` | {:#x} | {} | {} | {} |",
            R::CODE,
            sizes[0],
            sizes[1],
            sizes[2]
        )
    }
    let manual = include_str!("../../../docs/reference/ioctl.md");
    for row in [
        row::<GetStatus>(),
        row::<Explain>(),
        row::<Bind>(),
        row::<SendMad>(),
        row::<Receive>(),
        row::<LocalMad>(),
        row::<SetFlags>(),
        row::<Filter>(),
        row::<Attach>(),
        row::<Read>(),
        row::<GetCounters>(),
        row::<Dump>(),
    ] {
        assert!(manual.contains(&row), "{row}");
    }
}

#[test]
fn a_request_is_its_header_and_its_body() {
    assert_eq!(
        message::encode(&SetFlags { flags: 0x7f }),
        words(&[1, 4, 0, 0, 0x7f])
    );
}

#[test]
fn a_newer_drivers_reply_is_cut_and_an_older_ones_is_padded() {
    let newer = words(&[1, 12, 2, 2, 7, 0, 0xffff, 0x0902_0901]);
    let reply = Reply::<Dump>::parse(&newer).unwrap();
    assert_eq!(
        (reply.body.address, reply.items().collect()),
        (7, vec![1, 2])
    );

    let older = words(&[1, 8, 0, 0, 5, 0]);
    let batch = Reply::<Read>::parse(&older).unwrap().body;
    assert_eq!((batch.lost, batch.next), (5, 0));
}

#[test]
fn a_reply_whose_sizes_do_not_add_up_is_refused() {
    for header in [
        [1, 4, 0, 0],
        [1, 0, 1, 1],
        [1, 0, 1 << 16, 1 << 16],
        [1, u32::MAX, 0, 0],
    ] {
        assert_eq!(
            Reply::<Dump>::parse(&words(&header)).err(),
            Some(Error::BAD_LENGTH)
        );
    }
}

#[test]
fn frames_keep_their_bounds_in_a_stream() {
    let calls = [
        Call::Enumerate,
        Call::Open { adapter: 3 },
        Call::Ioctl {
            code: 9,
            input: vec![1, 2, 3],
            output_len: 77,
        },
        Call::Cancel,
        Call::SetParameter {
            name: "StatFlags".into(),
            value: 5,
        },
    ];
    let mut stream = Vec::new();
    for call in &calls {
        socket::write_call(&mut stream, call).unwrap();
    }
    socket::write_answer(&mut stream, &Err(Error::BUSY)).unwrap();
    let mut stream = &stream[..];
    for call in calls {
        assert_eq!(socket::read_call(&mut stream).unwrap(), call);
    }
    assert_eq!(socket::read_answer(&mut stream).unwrap(), Err(Error::BUSY));
}

#[test]
fn a_foreign_or_oversized_frame_is_refused_before_its_payload() {
    let refusal = |frame: &[u32]| {
        socket::read_call(&words(frame)[..])
            .unwrap_err()
            .to_string()
    };
    let magic = u32::from_le_bytes(socket::MAGIC);
    assert!(refusal(&[magic + 1, 1, 0, 0, 0]).contains("another protocol"));
    assert!(refusal(&[magic, 3, 0, 0, u32::MAX]).contains("over the limit"));
    assert!(refusal(&[magic, 3, 0, u32::MAX, 0]).contains("over the limit"));
}
