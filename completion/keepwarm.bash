# shellcheck shell=bash
# Completion for keepwarm(1). Commands and options come from its own --help.

_keepwarm_offer() {
    mapfile -t COMPREPLY < <(compgen -W "$1" -- "$cur")
}

# Completes the command that `exec` is to run. Bash splits COMP_WORDS at colons too.
_keepwarm_after_dashes() {
    local at=1
    while [[ ${COMP_WORDS[at]} != -- ]]; do
        ((at++))
    done
    _command_offset $((at + 1))
}

# The hosts in the drop-in of `add`. Only plain names, since compgen would expand the others.
_keepwarm_added_hosts() {
    local file=/etc/keepwarm/keepwarm.yaml at
    for ((at = 1; at < cword; at++)); do
        [[ ${words[at]} == @(-c|--config) ]] && file=${words[at + 1]}
    done
    sed -n 's/^    "\([a-z0-9._:-]*\)": .*/\1/p' \
        "$(dirname -- "$file")/conf.d/keepwarm-add.yaml" 2>/dev/null
}

_keepwarm() {
    local cur prev words cword split
    _init_completion -s -n : || return

    local commands command='' action='' i
    commands=$("$1" --help | sed -n 's/^  \([a-z]\+\)  .*/\1/p')
    for ((i = 1; i < cword; i++)); do
        if [[ $command == exec && ${words[i]} == -- ]]; then
            _keepwarm_after_dashes
            return
        elif [[ -z $command && $'\n'$commands$'\n' == *$'\n'"${words[i]}"$'\n'* ]]; then
            command=${words[i]}
        elif [[ $command == ca && -z $action && ${words[i]} =~ ^(init|trust)$ ]]; then
            action=${words[i]}
        fi
    done

    case $prev in
        -c | --config) _filedir 'y?(a)ml' ;;
        --ca-file) _filedir ;;
        --dir | --root) _filedir -d ;;
        --user) mapfile -t COMPREPLY < <(compgen -u -- "$cur") ;;
        --log-level) _keepwarm_offer 'error warn info debug' ;;
        --format) _keepwarm_offer 'shell systemd' ;;
        --admin | --listen | --days | --max-wait) ;;
        *)
            if [[ $split == true ]]; then
                return
            elif [[ $cur == -* ]]; then
                _keepwarm_offer "$("$1" "${command:-run}" --help |
                    sed -n 's/^ \+\(-., \)\?\(--[a-z-]\+\).*/\2/p')"
            elif [[ -z $command ]]; then
                _keepwarm_offer "$commands"
            elif [[ $command == ca && -z $action ]]; then
                _keepwarm_offer 'init trust'
            elif [[ $action == trust ]]; then
                _filedir
            elif [[ $command == remove ]]; then
                _keepwarm_offer "$(_keepwarm_added_hosts)"
            elif [[ $command == exec ]]; then
                _keepwarm_offer --
            fi
            ;;
    esac
}

complete -F _keepwarm keepwarm
