# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Completes the peerdma command. It knows no command or option itself, and reads --help.

# _peerdma_values PROGRAM PLACEHOLDER HELP: prints the words that can stand for a placeholder.
_peerdma_values() {
	case $2 in
	*'|'*) echo "${2//|/ }" ;;
	DEVICE) "$1" list --json | grep -o '"name": "[^"]*' | cut -d '"' -f 4 ;;
	PCI_ADDRESS) command ls /sys/bus/pci/devices ;;
	# Its line of the help may list them: "a, b or c".
	*) sed -nE "s/^ +\[?$2\]? +(([a-z-]+, )+[a-z-]+) or ([a-z-]+).*/\1 \3/p" <<<"$3" | tr -d , ;;
	esac
}

# _peerdma_placeholder OPTION HELP: prints the name of the option's value, if it takes one.
_peerdma_placeholder() {
	[[ $1 =~ ^--?[a-z][a-z0-9-]*$ ]] || return
	sed -nE "s/^ +($1, --[^ ]+|(-., )?$1) ([^ ]+).*/\3/p" <<<"$2"
}

# _peerdma_operand HELP WORD...: prints the placeholder of the operand that follows these words.
_peerdma_operand() {
	local help=$1 count=0 usage
	shift
	while (($#)); do
		if [[ $1 != -?* ]]; then
			count=$((count + 1))
		elif [[ $(_peerdma_placeholder "$1" "$help") ]]; then
			shift
		fi
		shift
	done
	read -ra usage <<<"${help//[][]/}"
	echo "${usage[count + 3]-}" # after "Usage: peerdma COMMAND"
}

_peerdma() {
	local program=${1/#\~/$HOME} line=${COMP_LINE:0:COMP_POINT}
	local words word option help placeholder choices

	# COMP_WORDS would split PCI addresses at their colons.
	word=${line##*[[:space:]]}
	read -ra words <<<"${line%"$word"}"
	option=${words[-1]}
	if [[ $word == --*=* ]]; then
		option=${word%%=*}
		word=${word#*=}
	fi

	if ((${#words[@]} == 1)); then
		choices="$("$program" --help | sed -nE 's/^  ([a-z][a-z-]*) .*/\1/p') --help --version"
	else
		help=$("$program" "${words[1]}" --help)
		placeholder=$(_peerdma_placeholder "$option" "$help")
		if [[ $placeholder == FILE || $placeholder == '[FILE]' ]]; then
			compopt -o default
		elif [[ $placeholder ]]; then
			choices=$(_peerdma_values "$program" "$placeholder" "$help")
		elif [[ $word != -* ]]; then
			placeholder=$(_peerdma_operand "$help" "${words[@]:2}")
			choices=$(_peerdma_values "$program" "$placeholder" "$help")
		fi
		if [[ $help && $word == -* || $placeholder == OPTION... ]]; then
			choices="$(sed -nE 's/^ +(-., )?(--[^ ]+).*/\2/p' <<<"$help") --help"
		fi
	fi 2>/dev/null

	mapfile -t COMPREPLY < <(compgen -W "${choices-}" -- "$word")
	# Readline replaces only what follows the last colon.
	[[ $word != *:* || $COMP_WORDBREAKS != *:* ]] || COMPREPLY=("${COMPREPLY[@]#"${word%:*}:"}")
}

complete -F _peerdma peerdma
