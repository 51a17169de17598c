"""What is stored and sent: a job, a trial, a result, and their parts."""
