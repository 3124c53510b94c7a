"""`enable`: aliquot takes over the calls of Lance and LanceDB that build and update indexes."""
