use twinhal::{Kernel, Launch, Module, Stream};

twinhal::kernel!(Idle = "idle"());

fn promises(stream: &Stream, module: &Module, idle: &Kernel<Idle>) {
    let _ = module.kernel::<Idle>();
    let _ = stream.launch_unchecked(idle, Launch::linear(1), (), &[]);
}

fn main() {}
