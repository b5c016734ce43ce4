fn main() -> std::process::ExitCode {
    dlq_sink::cli::main(std::env::args_os())
}
