from tools.docs import REFERENCE, write

write(REFERENCE)
