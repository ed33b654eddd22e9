//! Modules, binding and launches.

use twinhal::graph::Node;
use twinhal::{Argument, Device, Kernel, Launch, Operand, Result, Stream, View};

use crate::{Outcome, many, row, workloads};

workloads![
    live_modules: 200,
    binding_by_plain_name: 500,
    binding_by_cpp_name: 300,
    module_variables: 500,
    launches_on_many_buffers: 2000,
    untyped_launches: 2000,
    one_launch_with_many_operands: 5000,
    one_launch_of_many_blocks: 5000,
    threads_that_take_random_locks: 15000,
    random_locks_for_each_thread: 60,
];

twinhal::kernel!(
    /// Copies the first element, however long the views are that it claims.
    pub(crate) Touch = "touch"(from: &[u32], to: &mut [u32]) requires !from.is_empty() && !to.is_empty()
);

const HEADER: &str = ".version 7.0\n.target sm_70\n.address_size 64\n";

/// The PTX of [`Touch`], under any name. Only the first block works.
fn entry(name: &str) -> String {
    format!(
        ".visible .entry {name}(.param .u64 from, .param .u64 to) {{
            .reg .u64 %address;
            .reg .u32 %value;
            .reg .pred %is_idle;
            mov.u32 %value, %ctaid.x;
            setp.ne.u32 %is_idle, %value, 0;
            @%is_idle ret;
            ld.param.u64 %address, [from];
            ld.u32 %value, [%address];
            ld.param.u64 %address, [to];
            st.u32 [%address], %value;
            ret;
        }}\n"
    )
}

fn module(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().fold(HEADER.to_owned(), |text, item| text + &item)
}

pub(crate) fn bind(stream: &Stream) -> Result<Kernel<Touch>> {
    // SAFETY: the kernel touches only the first element of each view.
    unsafe { stream.device().load(module([entry("touch")]))?.kernel() }
}

pub(crate) fn one_thread() -> Launch {
    Launch::new(1, 1)
}

pub(crate) fn touch(
    stream: &Stream,
    kernel: &Kernel<Touch>,
    from: View<'_, u32>,
    to: View<'_, u32>,
) -> Result<Node<Touch>> {
    stream.launch(kernel, one_thread(), (from, to))
}

fn live_modules(stream: &Stream, n: usize) -> Outcome {
    many(n, |_| bind(stream))?;
    Ok(())
}

/// Binds each kernel of a module by its name, which `mangle` turns into its symbol.
fn bind_all(stream: &Stream, n: usize, mangle: fn(&str) -> String) -> Outcome {
    let name = |at| format!("kernel_{at}");
    let module = stream.device().load(module((0..n).map(|at| entry(&mangle(&name(at))))))?;
    assert_eq!(module.kernel_names()?.len(), n);
    // SAFETY: each is the same kernel as in `bind`.
    many(n, |at| unsafe { module.kernel_named::<Touch>(&name(at)) }?.occupancy(32, 0))?;
    Ok(())
}

fn binding_by_plain_name(stream: &Stream, n: usize) -> Outcome {
    bind_all(stream, n, str::to_owned)
}

fn binding_by_cpp_name(stream: &Stream, n: usize) -> Outcome {
    bind_all(stream, n, |name| format!("_Z{}{name}PKjPj", name.len()))
}

fn module_variables(stream: &Stream, n: usize) -> Outcome {
    let variables = (0..n).map(|at| format!(".visible .global .align 4 .u32 variable_{at};\n"));
    let module = stream.device().load(module(variables.chain([entry("touch")])))?;
    // SAFETY: as in `bind`.
    let kernel = unsafe { module.kernel() }?;
    let (from, to) = (stream.zeros(1)?, stream.alloc(1)?);
    for at in 0..n {
        stream.fill(module.variable(&format!("variable_{at}"))?, 1_u32)?;
        touch(stream, &kernel, from.view(), to.view())?;
    }
    Ok(())
}

fn launches_on_many_buffers(stream: &Stream, n: usize) -> Outcome {
    let (kernel, buffers) = (bind(stream)?, many(n + 1, |_| stream.zeros(1))?);
    many(n, |at| touch(stream, &kernel, buffers[at].view(), buffers[at + 1].view()))?;
    Ok(())
}

fn untyped_launches(stream: &Stream, n: usize) -> Outcome {
    let kernel = stream.device().load(module([entry("touch")]))?.untyped("touch")?;
    let rows = stream.zeros(2 * n + 2)?;
    for at in 0..n {
        let operands = [Operand::read(row(&rows, at)?), Operand::write(row(&rows, at + 1)?)];
        // SAFETY: the kernel touches only the first element of each view.
        unsafe {
            stream.launch_unchecked(&kernel, one_thread(), &operands.map(Argument::from), &[])
        }?;
    }
    Ok(())
}

fn one_launch_with_many_operands(stream: &Stream, n: usize) -> Outcome {
    let (kernel, rows, out) = (bind(stream)?, stream.zeros(2 * n)?, stream.alloc(1)?);
    let extra = many(n, |at| row(&rows, at).map(Operand::read))?;
    // SAFETY: the kernel touches only the first element of each view.
    unsafe { stream.launch_unchecked(&kernel, one_thread(), (&rows, &out), &extra) }?;
    Ok(())
}

fn one_launch_of_many_blocks(stream: &Stream, n: usize) -> Outcome {
    stream.launch(
        &bind(stream)?,
        Launch::new(n as u32, 1),
        (stream.zeros(1)?, stream.alloc(1)?),
    )?;
    Ok(())
}

/// Has each thread take `turns` of 16,384 locks, and add to the number beside each.
fn take_locks(stream: &Stream, threads: usize, turns: usize) -> Outcome {
    let entry = format!(
        ".visible .entry locks(.param .u64 table) {{
            .reg .u64 %table, %lock;
            .reg .u32 %state, %value, %turn;
            .reg .pred %again;
            ld.param.u64 %table, [table];
            mov.u32 %state, %ctaid.x;
            mov.u32 %value, %tid.x;
            mad.lo.u32 %state, %state, 100, %value;
            mul.lo.u32 %state, %state, 0x9e3779b1;
            mov.u32 %turn, 0;
        TURN:
            mad.lo.u32 %state, %state, 1664525, 1013904223;
            shr.u32 %value, %state, 18;
            mad.wide.u32 %lock, %value, 8, %table;
        TRY:
            atom.acquire.gpu.cas.b32 %value, [%lock], 0, 1;
            setp.ne.u32 %again, %value, 0;
            @%again bra TRY;
            ld.u32 %value, [%lock + 4];
            add.u32 %value, %value, 1;
            st.u32 [%lock + 4], %value;
            st.release.gpu.u32 [%lock], 0;
            add.u32 %turn, %turn, 1;
            setp.lt.u32 %again, %turn, {turns};
            @%again bra TURN;
            ret;
        }}\n"
    );
    let kernel = stream.device().load(module([entry]))?.untyped("locks")?;
    let table = stream.zeros::<u32>(2 << 14)?;
    let (launch, operands) =
        (Launch::new(threads.div_ceil(100) as u32, 100), [Operand::write(table.view())]);
    // SAFETY: each index has 14 bits, and the table has two words for each.
    unsafe { stream.launch_unchecked(&kernel, launch, &operands.map(Argument::from), &[]) }?;
    Ok(())
}

fn threads_that_take_random_locks(stream: &Stream, n: usize) -> Outcome {
    take_locks(stream, n, 8)
}

fn random_locks_for_each_thread(stream: &Stream, n: usize) -> Outcome {
    take_locks(stream, 2000, n)
}
