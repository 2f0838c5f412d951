"""What real providers refuse, and the words that they refuse it in.

The rules come from the providers' SDKs, manuals and reported errors. They import nothing from `counterfoil.models`, so
they can catch its mistakes. They keep no state: a history that one `LoopbackProvider` began is good for another.
"""
