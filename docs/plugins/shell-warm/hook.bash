# At the first space of a command line, tell the plugin the command. Arguments never leave the shell.
_dipecs_space() {
    local pipe=$XDG_RUNTIME_DIR/dipecs-shell-warm
    if [[ -p $pipe && $READLINE_LINE =~ ^[A-Za-z0-9._+-]+$ ]] &&
        [[ $(type -t -- "$READLINE_LINE") == file ]]; then
        printf '%s\n' "$READLINE_LINE" 1<>"$pipe" # read and write, so that it never waits for a reader
    fi
    READLINE_LINE="${READLINE_LINE:0:READLINE_POINT} ${READLINE_LINE:READLINE_POINT}"
    READLINE_POINT=$((READLINE_POINT + 1))
}
bind -x '" ": _dipecs_space'
