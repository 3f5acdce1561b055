"""Watch the job and write down what it does. Nothing here judges."""
