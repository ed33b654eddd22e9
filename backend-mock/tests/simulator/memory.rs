use twinhal::backend::Command;
use twinhal::backend::intercept::{Interceptor, Next, Reply, Request, wrap};
use twinhal::{Device, ErrorKind, Launch, Platform, Rectangle, Result};
use twinhal_mock::Simulator;

use crate::kernels::{Store, bind};

#[test]
fn a_zeroed_40_gb_buffer_costs_the_host_megabytes() -> Result<()> {
    let device = Simulator::new().open(0)?;
    let (stream, store) = (device.stream()?, bind::<Store>(&device)?);
    let cache = stream.zeros::<u32>(10_000_000_000)?;
    for start in (0..cache.len()).step_by(100_000_000) {
        stream.launch(&store, Launch::linear(1), (cache.slice(start..)?, 1, 7))?;
    }
    assert_eq!(stream.download(cache.slice(9_900_000_000..9_900_000_003)?)?, [0, 7, 0]);
    assert!(device.host_bytes()? < 32 << 20, "{}", device.host_bytes()?);
    Ok(())
}

#[test]
fn a_small_device_refuses_what_does_not_fit_and_goes_on() -> Result<()> {
    let simulator = Simulator::builder().memory(64 << 20).build();
    let (device, rival) = (simulator.open(0)?, simulator.open(0)?);
    let stream = device.stream()?;
    for (len, said) in [(1 << 28, "1073741824"), (usize::MAX, "18446744073709551615")] {
        let error = stream.alloc::<u32>(len).unwrap_err();
        assert!(
            error.kind() == ErrorKind::OutOfMemory && error.message().contains(said),
            "{error}"
        );
    }
    let most = rival.stream()?.alloc::<u8>(60 << 20)?;
    assert_eq!(stream.alloc::<u8>(5 << 20).unwrap_err().kind(), ErrorKind::OutOfMemory);
    stream.alloc::<u8>(1 << 20)?;
    drop((most, rival));
    stream.alloc::<u8>(64 << 20).map(drop)
}

#[test]
fn unwritten_memory_reads_as_garbage_that_the_seed_decides() -> Result<()> {
    let garbage = |seed| {
        let stream = Simulator::builder().seed(seed).build().open(0)?.stream()?;
        stream.download(&stream.alloc::<u64>(4)?)
    };
    assert_eq!(garbage(1)?, garbage(1)?);
    assert_ne!(garbage(1)?, garbage(2)?);
    Ok(())
}

#[test]
fn a_test_can_ask_what_is_still_unwritten() -> Result<()> {
    let device = Simulator::new().open(0)?;
    let stream = device.stream()?;
    let x = stream.alloc::<u32>(10)?;
    stream.fill(x.cast::<u8>()?.slice(..14)?, 1)?;
    stream.synchronize()?;
    assert_eq!(device.first_unwritten(&x)?, Some(3));
    assert_eq!(device.first_unwritten(x.slice(..3)?)?, None);
    Ok(())
}

#[test]
fn the_limit_on_host_memory_is_an_error() -> Result<()> {
    let stream = Simulator::builder().host_memory_limit(1 << 20).build().open(0)?.stream()?;
    let error = stream.upload(&vec![1_u8; 4 << 20]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    Ok(())
}

#[test]
fn a_loop_that_never_synchronizes_stays_in_bounded_memory() -> Result<()> {
    let device = Simulator::new().open(0)?;
    let (a, b, c) = (device.stream()?, device.stream()?, device.stream()?);
    let (to_b, to_c) = (b.alloc::<u8>(4096)?, c.alloc::<u8>(4096)?);
    for _ in 0..10_000 {
        let data = a.upload(&[1_u8; 4096])?;
        for (stream, target) in [(&b, &to_b), (&c, &to_c)] {
            stream.wait_for(&a)?;
            stream.copy(&data, target)?;
        }
    }
    // All the buffers together are 40 MB.
    assert!(device.pool().usage()?.reserved < 8 << 20);
    assert!(device.host_bytes()? < 16 << 20);
    Ok(())
}

#[test]
fn a_pitch_may_reach_2_gib_less_a_byte_and_no_further() -> Result<()> {
    let stream = Simulator::new().open(0)?.stream()?;
    let (wide, narrow) = (stream.zeros::<u8>(3 << 30)?, stream.upload(&[1, 2])?);
    let rows = |to_pitch| Rectangle { width: 1, height: 2, from_pitch: 1, to_pitch };
    let longest = (1 << 31) - 1;
    stream.copy_2d(&narrow, &wide, rows(longest))?;
    assert_eq!(stream.download(wide.slice(longest..=longest)?)?, [2]);
    let error = stream.copy_2d(&narrow, &wide, rows(longest + 1)).unwrap_err();
    assert!(error.to_string().contains("over the limit of 2147483647"), "{error}");
    let error = stream.copy_2d(stream.zeros::<u32>(2)?, wide.cast()?, rows(1 << 29)).unwrap_err();
    assert!(error.to_string().contains("pitch of 2147483648 bytes"), "{error}");
    Ok(())
}

/// A driver would refuse its pitch, which does not matter.
#[test]
fn a_single_row_reaches_the_backend_as_a_plain_copy() -> Result<()> {
    struct No2d;

    impl Interceptor for No2d {
        fn intercept(&self, request: Request<'_>, next: Next<'_>) -> Result<Reply> {
            assert!(!matches!(request, Request::Submit { command: Command::Copy2d { .. }, .. }));
            next(request)
        }
    }

    // SAFETY: every request is passed on unchanged.
    let stream = unsafe { wrap(&Simulator::new().open(0)?, No2d) }.stream()?;
    let (from, to) = (stream.upload(&[1u8, 2])?, stream.zeros(2)?);
    stream.copy_2d(
        &from,
        &to,
        Rectangle { width: 2, height: 1, from_pitch: 1 << 40, to_pitch: 2 },
    )?;
    assert_eq!(stream.download(&to)?, [1, 2]);
    Ok(())
}

#[test]
fn rows_past_a_rectangles_last_do_not_count_as_overlapping() -> Result<()> {
    let stream = Simulator::new().open(0)?.stream()?;
    let line = stream.upload(&[1u8, 2, 3, 4, 5])?;
    // One end is bytes 0 and 2, and would go on to 4. The other is bytes 1 and 4.
    let shape = Rectangle { width: 1, height: 2, from_pitch: 2, to_pitch: 3 };
    stream.copy_2d(&line, line.slice(1..)?, shape)?;
    stream.copy_2d(line.slice(1..)?, &line, Rectangle { from_pitch: 3, to_pitch: 2, ..shape })?;
    assert_eq!(stream.download(&line)?, [1, 1, 3, 4, 3]);
    Ok(())
}
