//! What a launch can pass.

use bytemuck::{Pod, Zeroable};
use twinhal::{Argument, Device, ErrorKind, Launch, Operand, kernel};

use super::samples::{Add, BASIC, FEATURES, Nothing, basic, feature, one};
use crate::{Case, Outcome, Stall, cases, refused};

pub(super) const CASES: &[Case] = cases![
    scalars_of_every_size_arrive_intact,
    a_struct_is_passed_by_value,
    an_absent_buffer_is_a_null_pointer,
    one_buffer_can_be_input_and_output,
    a_view_is_passed_as_the_address_of_its_first_element,
    a_kernel_can_have_no_parameters_or_only_empty_buffers,
    sixty_four_untyped_arguments_arrive_in_order,
    untyped_arguments_of_the_wrong_number_or_size_are_refused,
    extra_operands_are_reachable_and_kept_alive,
];

kernel!(unsafe Dereference = "dereference"(table: &[u64], out: &mut [u32]));

fn scalars_of_every_size_arrive_intact(device: &impl Device) -> Outcome {
    kernel!(Scalars = "scalars"(a: u8, b: u64, c: i16, d: f64, e: f32, out: &mut [f64])
        requires out.len() >= 5);
    let stream = device.stream()?;
    let out = stream.alloc(5)?;
    stream.launch(&feature::<Scalars>(device)?, one(), (200, 1 << 50, -300, 0.1, 2.5, &out))?;
    assert_eq!(stream.download(&out)?, [200.0, 2f64.powi(50), -300.0, 0.1, 2.5]);
    Ok(())
}

fn a_struct_is_passed_by_value(device: &impl Device) -> Outcome {
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(C)]
    struct Line {
        slope: f64,
        intercept: f32,
        points: u32,
    }
    kernel!(Plot = "plot"(y: &mut [f64], line: Line) requires line.points as usize <= y.len());
    let stream = device.stream()?;
    let (y, line) = (stream.zeros(4)?, Line { slope: 0.5, intercept: 10.0, points: 3 });
    stream.launch(&feature::<Plot>(device)?, Launch::linear(32), (&y, line))?;
    assert_eq!(stream.download(&y)?, [10.0, 10.5, 11.0, 0.0]);
    Ok(())
}

fn an_absent_buffer_is_a_null_pointer(device: &impl Device) -> Outcome {
    kernel!(Optional = "optional"(source: Option<&[u32]>, first: &mut [u32], second: Option<&mut [u32]>)
        requires [source, Some(first), second].iter().flatten().all(|view| !view.is_empty()));
    let (stream, optional) = (device.stream()?, feature::<Optional>(device)?);
    let (source, out) = (stream.upload(&[5])?, stream.zeros(2)?);
    let (first, second) = out.split_at(1)?;
    stream.launch(&optional, one(), (None, first, None))?;
    assert_eq!(stream.download(&out)?, [99, 0]);
    stream.launch(&optional, one(), (Some(source.view()), first, Some(second)))?;
    assert_eq!(stream.download(&out)?, [5, 6]);
    Ok(())
}

fn one_buffer_can_be_input_and_output(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let x = stream.upload(&[1, 2, 3])?;
    stream.launch(&basic::<Add>(device)?, Launch::linear(3), (&x, &x, &x, 3))?;
    assert_eq!(stream.download(&x)?, [2, 4, 6]);
    Ok(())
}

fn a_view_is_passed_as_the_address_of_its_first_element(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let x = stream.upload(&[1, 2, 30, 40, 0, 0, 0])?;
    let arguments = (x.slice(..2)?, x.slice(2..4)?, x.slice(4..6)?, 2);
    stream.launch(&basic::<Add>(device)?, Launch::linear(2), arguments)?;
    assert_eq!(stream.download(&x)?, [1, 2, 30, 40, 31, 42, 0]);
    Ok(())
}

fn a_kernel_can_have_no_parameters_or_only_empty_buffers(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let empty = stream.alloc(0)?;
    stream.launch(&feature::<Nothing>(device)?, one(), ())?;
    stream.launch(&basic::<Add>(device)?, Launch::linear(0), (&empty, &empty, &empty, 0))?;
    Ok(stream.synchronize()?)
}

fn sixty_four_untyped_arguments_arrive_in_order(device: &impl Device) -> Outcome {
    let (stream, many) = (device.stream()?, device.load(FEATURES)?.untyped("many")?);
    let (out, values) =
        (stream.alloc::<u64>(63)?, Vec::from_iter((1..=63u64).map(|n| n << 32 | n)));
    let mut arguments = vec![Operand::write(out.view()).into()];
    arguments.extend(values.iter().copied().map(Argument::value));
    // SAFETY: the kernel writes one element of `out` for each value.
    unsafe { stream.launch_unchecked(&many, one(), &arguments, &[]) }?;
    assert_eq!(stream.download(&out)?, values);
    Ok(())
}

fn untyped_arguments_of_the_wrong_number_or_size_are_refused(device: &impl Device) -> Outcome {
    let (stream, increment) = (device.stream()?, device.load(BASIC)?.untyped("increment")?);
    let value = stream.zeros::<u32>(1)?;
    let pointer = || Argument::from(Operand::write(value.view()));
    for (arguments, cause) in [
        (vec![pointer()], "2 parameters, not 1"),
        (vec![pointer(), Argument::value(1u64)], "parameter 1 has 4 bytes, not 8"),
        (vec![pointer(), pointer()], "parameter 1 has 4 bytes, not 8"),
    ] {
        // SAFETY: the kernel touches only the one element of `value`.
        let launched = unsafe { stream.launch_unchecked(&increment, one(), &arguments, &[]) };
        refused(launched, ErrorKind::SignatureMismatch, cause);
    }
    Ok(())
}

fn extra_operands_are_reachable_and_kept_alive(device: &impl Device) -> Outcome {
    let (home, dereference) = (device.stream()?, feature::<Dereference>(device)?);
    let targets = [home.upload(&[11u32])?, home.upload(&[22])?];
    let (table, out) =
        (home.upload(&[targets[1].address(), targets[0].address()])?, home.alloc(2)?);
    let stream = home.fork()?;
    let stall = Stall::on(&stream)?;
    let extra = targets.each_ref().map(|target| Operand::read(target.view()));
    // SAFETY: each of the two threads follows one entry of the table, to one of `extra`.
    unsafe { stream.launch_unchecked(&dereference, Launch::linear(2), (&table, &out), &extra) }?;
    refused(home.fill(&targets[0], 0), ErrorKind::Unordered, "launch_unchecked");
    drop(targets);
    let _scribbles = [home.upload(&[0u32])?, home.upload(&[0u32])?];
    stall.release();
    assert_eq!(stream.download(&out)?, [22, 11]);
    Ok(())
}
