//! What `run` does to files: all of its outputs are written, or none.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use twinhal::bytemuck::cast_slice;

use crate::shell::{Output, Shell};

/// `bump` adds 1 through one pointer and then 10 through the other, `store` writes `AAAA` and
/// `BBBB`, `swap` copies two numbers crosswise, and `print` prints two bytes that are not UTF-8.
const KERNELS: &str = "\
.version 7.0 .target sm_70 .address_size 64
.extern .func (.param .b32 status) vprintf(.param .b64 format, .param .b64 values);
.global .b8 text[3] = {233, 255, 0};
.entry bump(.param .u64 first, .param .u64 second) {
  .reg .b64 %a; .reg .b32 %v;
  ld.param.u64 %a, [first]; ld.u32 %v, [%a]; add.u32 %v, %v, 1; st.u32 [%a], %v;
  ld.param.u64 %a, [second]; ld.u32 %v, [%a]; add.u32 %v, %v, 10; st.u32 [%a], %v;
}
.entry store(.param .u64 first, .param .u64 second) {
  .reg .b64 %a;
  ld.param.u64 %a, [first]; st.u32 [%a], 0x41414141;
  ld.param.u64 %a, [second]; st.u32 [%a], 0x42424242;
}
.entry swap(.param .u64 first, .param .u64 second) {
  .reg .b64 %a; .reg .b32 %t, %u, %v;
  mov.u32 %t, %tid.x; xor.b32 %u, %t, 1;
  ld.param.u64 %a, [first]; mad.wide.u32 %a, %u, 4, %a; ld.u32 %v, [%a];
  ld.param.u64 %a, [second]; mad.wide.u32 %a, %t, 4, %a; st.u32 [%a], %v;
}
.entry print(.param .u64 first, .param .u64 second) {
  .reg .b64 %a; .param .b64 format; .param .b64 values; .param .b32 status;
  ld.param.u64 %a, [first]; st.u32 [%a], 0;
  cvta.global.u64 %a, text; st.param.b64 [format], %a; st.param.b64 [values], 0;
  call (status), vprintf, (format, values);
}
";

/// A shell with the number 100 in each of the files `d/a` and `d/b`.
fn shell() -> Shell {
    let shell = Shell::new();
    shell.write("k.ptx", KERNELS);
    ["d/a", "d/b"].iter().for_each(|name| shell.write(name, 100u32.to_le_bytes()));
    shell
}

fn command(shell: &Shell, kernel: &str, first: &str, second: &str) -> Command {
    let arguments = format!("--kernel {kernel} --arg {first} --arg {second}");
    shell.command(&format!("run k.ptx --grid 1 --block 1 --checks none {arguments}"))
}

fn run(shell: &Shell, kernel: &str, first: &str, second: &str) -> Output {
    Output::of(&mut command(shell, kernel, first, second))
}

fn number(shell: &Shell, name: &str) -> u32 {
    u32::from_le_bytes(shell.read(name).unwrap().try_into().unwrap())
}

#[track_caller]
fn assert_untouched(shell: &Shell) {
    assert_eq!([number(shell, "d/a"), number(shell, "d/b")], [100, 100]);
    assert_eq!(fs::read_dir(shell.path("d")).unwrap().count(), 2);
}

fn make_pipe(shell: &Shell, name: &str) {
    assert!(Command::new("mkfifo").arg(shell.path(name)).status().unwrap().success());
}

#[test]
fn a_second_output_that_cannot_be_written_leaves_the_first_alone() {
    let shell = shell();
    symlink("loop", shell.path("loop")).unwrap();
    for path in ["absent/x", "d", "d/b/x", "d/new/", "loop", "/dev/full"] {
        run(&shell, "store", "inout:d/a", &format!("out:{path}:4"))
            .exits_with(2, &format!("cannot write {path}"));
        assert_untouched(&shell);
    }
}

#[test]
fn running_out_of_room_leaves_every_file_alone() {
    let shell = shell();
    // The second round writes `d/b` in place, as it has another name.
    for _ in 0..2 {
        let mut command = command(&shell, "store", "inout:d/a", "out:d/b:100000");
        let limit = libc::rlimit { rlim_cur: 1000, rlim_max: 1000 };
        // SAFETY: the closure makes one system call, with a valid argument.
        unsafe {
            command.pre_exec(move || {
                libc::setrlimit(libc::RLIMIT_FSIZE, &limit);
                Ok(())
            })
        };
        Output::of(&mut command).exits_with(2, "cannot write d/b");
        assert_untouched(&shell);
        _ = fs::hard_link(shell.path("d/b"), shell.path("link"));
    }
}

#[test]
fn an_interrupt_while_writing_leaves_every_file_alone() {
    let shell = shell();
    make_pipe(&shell, "pipe");
    let mut child = command(&shell, "store", "inout:d/a", "out:pipe:4000000").spawn().unwrap();
    // The pipe cannot hold it all, so the command is still writing.
    let mut pipe = File::open(shell.path("pipe")).unwrap();
    pipe.read_exact(&mut [0; 4]).unwrap();
    // SAFETY: the process is this test's child, and has not been waited for.
    unsafe { libc::kill(child.id() as i32, libc::SIGTERM) };
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
    assert_untouched(&shell);
}

#[test]
fn an_output_keeps_its_links_and_permissions() {
    let shell = shell();
    fs::set_permissions(shell.path("d/a"), Permissions::from_mode(0o640)).unwrap();
    symlink("d/a", shell.path("soft")).unwrap();
    symlink("d/new", shell.path("dangling")).unwrap();
    run(&shell, "store", "inout:soft", "out:dangling:4").succeeds();
    assert_eq!([shell.text("d/a"), shell.text("d/new")], ["AAAA", "BBBB"]);
    assert!(shell.path("soft").is_symlink() && shell.path("dangling").is_symlink());
    let mode = |name| fs::metadata(shell.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!([mode("d/a"), mode("d/new")], [0o640, mode("d/b")]);

    shell.write("long", "more than four bytes");
    fs::hard_link(shell.path("long"), shell.path("hard")).unwrap();
    run(&shell, "store", "out:hard:4", "out:/dev/null:4").succeeds();
    assert_eq!(shell.text("long"), "AAAA");
}

#[test]
fn a_file_that_is_named_twice_is_one_buffer() {
    let shell = shell();
    symlink("d/a", shell.path("soft")).unwrap();
    fs::hard_link(shell.path("d/a"), shell.path("hard")).unwrap();
    let seconds = ["inout:d/a", "inout:./d/../d/a", "inout:soft", "inout:hard", "out:d/a:4"];
    for (round, second) in (1..).zip(seconds) {
        run(&shell, "bump", "inout:d/a", second).succeeds();
        assert_eq!([number(&shell, "d/a"), number(&shell, "hard")], [100 + 11 * round; 2]);
    }
    run(&shell, "bump", "in:d/b", "out:d/b:8").exits_with(2, "both 4 and 8 bytes");
    run(&shell, "store", "out:new:4", "out:./new:8").exits_with(2, "both 4 and 8 bytes");
}

#[test]
fn a_report_may_not_overwrite_another_file_of_the_command() {
    let shell = shell();
    shell.write("x", cast_slice(&[1u32, 2]));
    let swap = "run k.ptx --kernel swap --grid 1 --block 2 --arg in:x --arg out:y:8";
    for report in
        ["--metrics ./x", "--metrics y", "--coverage k.ptx", "--metrics m --format json --output m"]
    {
        shell.twinhal(&format!("{swap} {report}")).exits_with(2, "would overwrite");
    }
    assert_eq!(shell.read("x").unwrap(), cast_slice::<_, u8>(&[1u32, 2]));
    shell.twinhal(&format!("{swap} --metrics m --coverage c")).succeeds();
}

#[test]
fn an_in_place_launch_is_checked_as_one() {
    let shell = shell();
    shell.write("x", cast_slice(&[1u32, 2]));
    let add = "run basic.ptx --kernel add --grid 1 --block 2 --arg in:x --arg in:x";
    shell.twinhal(&format!("{add} --arg out:x:8 --arg u32:2")).succeeds();
    assert_eq!(shell.read("x").unwrap(), cast_slice::<_, u8>(&[2u32, 4]));
    let swap = "run k.ptx --kernel swap --grid 1 --block 2 --arg in:x";
    shell.twinhal(&format!("{swap} --arg out:y:8")).succeeds();
    shell.twinhal(&format!("{swap} --arg out:x:8")).exits_with(1, "data race");
}

#[test]
fn outputs_to_a_device_stay_apart_and_follow_what_it_holds() {
    let shell = shell();
    run(&shell, "store", "out:/dev/null:4", "out:/dev/null:8").succeeds();
    let both = || command(&shell, "store", "out:/dev/stdout:4", "out:/dev/stdout:4");
    assert_eq!(Output::of(&mut both()).succeeds(), "AAAABBBB");
    shell.write("log", "start ");
    let log = File::options().append(true).open(shell.path("log")).unwrap();
    Output::of(both().stdout(log)).succeeds();
    assert_eq!(shell.text("log"), "start AAAABBBB");
}

#[test]
fn inout_on_a_pipe_is_refused_without_waiting_for_it() {
    let shell = shell();
    make_pipe(&shell, "pipe");
    for path in ["pipe", "/dev/stdin"] {
        let mut command = command(&shell, "bump", "inout:d/a", &format!("inout:{path}"));
        Output::of(command.stdin(Stdio::piped())).exits_with(2, "needs a regular file");
    }
    assert_untouched(&shell);
}

#[test]
fn what_a_kernel_prints_keeps_its_bytes_or_fails_the_command() {
    let shell = shell();
    let output = command(&shell, "print", "out:/dev/null:4", "null").output().unwrap();
    assert_eq!((output.status.code(), output.stdout), (Some(0), vec![233, 255]));
    for text in ["233, 255, 0", "233, 10, 0"] {
        shell.write("k.ptx", KERNELS.replace("233, 255, 0", text));
        let full = File::options().write(true).open("/dev/full").unwrap();
        Output::of(command(&shell, "print", "inout:d/a", "null").stdout(full))
            .exits_with(2, "No space left");
        assert_untouched(&shell);
    }
}
