# `connect` puts an agent's wrapper first on the PATH, for what only an option of the agent can set.
# Each wrapper reads this file, which takes it off the PATH again, so that the same name then finds the real agent.

rest=$PATH:
PATH=
while [ -n "$rest" ]; do
    folder=${rest%%:*}
    rest=${rest#*:}
    [ "$folder/${0##*/}" -ef "$0" ] || PATH=${PATH:+$PATH:}$folder
done
