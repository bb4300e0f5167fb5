//! The framing of the socket.

use mlx4_abi::ioctl::Error;
use mlx4_client::frame::{self, Call};
use zerocopy::IntoBytes;

#[test]
fn frames_keep_their_bounds_in_a_stream() {
    let calls = [
        Call::Attach {
            node: "peer".into(),
        },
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
        frame::write_call(&mut stream, 8, call).unwrap();
    }
    frame::write_answer(&mut stream, 9, &Err(Error::BUSY)).unwrap();
    let mut stream = &stream[..];
    for call in calls {
        assert_eq!(frame::read_call(&mut stream).unwrap(), (8, call));
    }
    assert_eq!(
        frame::read_answer(&mut stream).unwrap(),
        (9, Err(Error::BUSY))
    );
}

#[test]
fn a_foreign_or_oversized_frame_is_refused_before_its_payload() {
    let refusal = |words: &[u32]| frame::read_call(words.as_bytes()).unwrap_err().to_string();
    let magic = u32::from_le_bytes(frame::MAGIC);
    assert!(refusal(&[magic + 1, 1, 0, 0, 0, 0]).contains("another protocol"));
    assert!(refusal(&[magic, 3, 0, 0, 0, u32::MAX]).contains("over the limit"));
    assert!(refusal(&[magic, 3, 0, 0, u32::MAX, 0]).contains("over the limit"));
}
