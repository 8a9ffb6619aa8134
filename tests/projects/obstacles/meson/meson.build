project('racy', 'c', default_options: ['strip=true', 'b_lto=true'])
import('python').find_installation(pure: false).extension_module('racy', 'racy.c', install: true)
