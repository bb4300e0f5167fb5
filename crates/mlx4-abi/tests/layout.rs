//! The bytes that programs already built depend on, and the rules by which they may grow.

use mlx4_abi::ioctl::counters::GetCounters;
use mlx4_abi::ioctl::dump::Dump;
use mlx4_abi::ioctl::mad::{Bind, GetPkeys, LocalMad, Receive, Register, SendMad, Unregister};
use mlx4_abi::ioctl::message::{self, Reply};
use mlx4_abi::ioctl::status::{Explain, GetStatus};
use mlx4_abi::ioctl::trace::{Attach, Filter, Read, SetFlags};
use mlx4_abi::ioctl::{Error, Request};

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// The table in the manual is the contract: each row gives a code, a version and three sizes.
#[test]
fn codes_and_sizes_are_the_documented_ones() {
    fn row<R: Request>() -> String {
        let name = std::any::type_name::<R>().rsplit("::").next().unwrap();
        let sizes = [size_of::<R>(), size_of::<R::Reply>(), size_of::<R::Item>()];
        format!(
            "| `{name}` | {:#x} | {} | {} | {} | {} |",
            R::CODE,
            R::VERSION,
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
        row::<Register>(),
        row::<Unregister>(),
        row::<GetPkeys>(),
        row::<SetFlags>(),
        row::<Filter>(),
        row::<Attach>(),
        row::<Read>(),
        row::<GetCounters>(),
        row::<Dump>(),
        row::<mlx4_abi::ioctl::objects::GetObjects>(),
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
