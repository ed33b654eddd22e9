use crate::shell::Shell;

#[test]
fn the_simulator_agrees_with_the_model_on_valid_and_invalid_steps() {
    let text = Shell::new().twinhal("fuzz --backend mock --seed 1 --programs 500").succeeds();
    let numbers: Vec<u32> = text.split(' ').filter_map(|word| word.parse().ok()).collect();
    let [programs, steps, refused] = numbers[..] else { panic!("{text}") };
    assert!(
        programs == 500 && steps > 5000 && (steps / 20..steps / 3).contains(&refused),
        "{text}"
    );
}

#[test]
fn a_seed_gives_the_same_programs_with_any_number_of_jobs() {
    let fuzz =
        |options: &str| Shell::new().twinhal(&format!("fuzz --programs 20 {options}")).succeeds();
    assert_eq!(fuzz("--seed 7 --jobs 1"), fuzz("--seed 7 --jobs 3"));
    assert_ne!(fuzz("--seed 7"), fuzz("--seed 99"));
}
