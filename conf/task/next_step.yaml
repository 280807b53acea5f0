# No closed-loop task.
{}
