from graphtide.config.settings import Settings
from graphtide_workers.cli.demo.show import demo_settings


def test_a_kept_demo_takes_the_dashboards_settings_and_no_real_system(tmp_path):
    given = Settings(web={"port": 7123, "token": "sesame"}, database_url="postgresql://real/real")
    kept, passing = (demo_settings(given, "127.0.0.1:1", tmp_path, keep) for keep in (True, False))
    assert kept.web == given.web
    assert passing.web.token == given.web.token and passing.web.port != 7123
    assert str(tmp_path) in kept.database_url.get_secret_value()
