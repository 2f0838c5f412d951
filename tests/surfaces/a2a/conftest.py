from tests.support.served_shop import common, served, shop, shop_on_each_database  # noqa: F401
