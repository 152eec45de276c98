/* The subcommands. Each gets its own arguments, with its name first, and returns the exit code. */
#pragma once

enum exit_code {
    EXIT_FINE = 0,
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,
};

int cli_run(int argc, char **argv);
int cli_add(int argc, char **argv);
int cli_remove(int argc, char **argv);
int cli_check(int argc, char **argv);
int cli_stats(int argc, char **argv);
int cli_reload(int argc, char **argv);
int cli_upgrade(int argc, char **argv);
int cli_apps(int argc, char **argv);
int cli_doctor(int argc, char **argv);
int cli_probe(int argc, char **argv);
int cli_exec(int argc, char **argv);
int cli_env(int argc, char **argv);
int cli_ca(int argc, char **argv);
int cli_capture(int argc, char **argv);
