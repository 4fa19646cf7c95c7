# The words come from the command's own help, so they are never out of date.
function __cordon_options
    cordon help (commandline -opc)[2] 2>/dev/null | string replace -rf '^  (--[a-z-]+) \S* +' '$1\t'
end
complete -c cordon -f -n __fish_use_subcommand -a "(cordon --help | string replace -rf '^  (?!cordon)([a-z]+) +' '\$1\t')"
complete -c cordon -n 'not __fish_use_subcommand; and not contains -- -- (commandline -opc)' \
    -n 'string match -q -- "-*" (commandline -ct)' -a '(__cordon_options)'
