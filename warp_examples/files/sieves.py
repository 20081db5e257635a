def read_sieve_table(path):
    raise NotImplementedError
