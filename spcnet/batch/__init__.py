"""`spcnet segment`: a resumable run over many input files into one output directory."""
