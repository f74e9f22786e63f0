import os

# torch.compile would first build a probe for each instruction set and a precompiled header, which takes
# longer than all the other tests here.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")
os.environ.setdefault("TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS", "0")
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
# Triton reads this when it is first imported, which torch may do.
os.environ["TRITON_INTERPRET"] = "1"
