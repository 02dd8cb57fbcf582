# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Commands that draw on a terminal. "tmux send-keys" types into it.

# in_terminal ROWS COMMAND: starts it, and keeps its last screen until the case ends.
in_terminal()
{
	tmux new-session -d -x 80 -y "$1" "$2; read -r"
	defer tmux kill-server
}

# shows REGEX
shows()
{
	[[ $(tmux capture-pane -p) =~ $1 ]]
}
