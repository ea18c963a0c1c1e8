fn main() -> std::process::ExitCode {
    enforcer_user::cli::main()
}
